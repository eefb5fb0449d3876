import os

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"in CI a skip is a failure: {report.longrepr[2]}"
    return report


def pytest_addoption(parser):
    parser.addoption(
        "--rewrite", action="store_true", help="write the present output into the transcripts and golden files"
    )
