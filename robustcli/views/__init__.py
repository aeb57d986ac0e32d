"""Views of the one record. Users' text stays text in each of them."""

HTML = "report.html"
# In the head of every page, which tells ours from a file of the same name.
SIGNATURE = '<meta name="generator" content="robustcli">'
