"""A gate as a test. Put your own model and data in place of the demo's."""

import robustcli
from robustcli import demo


def test_the_model_is_robust():
    report = robustcli.audit(
        demo.robust(), demo.DATA, first=100, gate=["clean>=75%", "lower:linf@0.1>=50%"]
    )
    assert report.passed, [gate for gate in report.gates if not gate.passed]
