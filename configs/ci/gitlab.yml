# Add to .gitlab-ci.yml, beside an audit.yaml from `robustcli init`.
# Each gate appears as a test in the merge request.
robustness:
  image: python:3.12
  script:
    - pip install -r requirements.txt # With robustcli among them.
    - robustcli audit audit.yaml --out results --html
  artifacts:
    when: always
    expose_as: Robustness report
    paths:
      - results/report.html
      - results/
    reports:
      junit: results/junit.xml
