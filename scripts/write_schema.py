"""Write docs/report.schema.json from the record's types."""

import json
from pathlib import Path

from robustcli import Report

if __name__ == "__main__":
    schema = Report.model_json_schema(mode="serialization")
    (Path(__file__).parents[1] / "docs/report.schema.json").write_text(
        json.dumps(schema, indent=1) + "\n"
    )
