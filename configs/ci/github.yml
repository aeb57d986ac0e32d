# Copy to .github/workflows/robustness.yml, beside an audit.yaml from `robustcli init`.
# Pushes to main store a baseline, and pull requests are held against the latest one.
name: Robustness

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  audit:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install the project, with robustcli among its requirements
        run: pip install -r requirements.txt
      - name: Fetch the baseline
        if: github.event_name == 'pull_request'
        uses: actions/cache/restore@v4
        with:
          path: baseline
          key: robustness-${{ github.event.pull_request.base.sha }}
          restore-keys: robustness-
      - name: Audit
        run: |
          options=(--out results --html --save-examples)
          if [ -f baseline/report.json ]; then
            options+=(--baseline baseline)
          else
            echo "There is no baseline, so only the gates apply."
          fi
          robustcli audit audit.yaml "${options[@]}"
      - name: Keep the report
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: robustness
          path: results
      - name: Make this result the baseline
        if: github.event_name == 'push'
        run: cp -r results baseline
      - if: github.event_name == 'push'
        uses: actions/cache/save@v4
        with:
          path: baseline
          key: robustness-${{ github.sha }}
