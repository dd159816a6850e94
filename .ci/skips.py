"""Fail if pytest's JUnit report shows a test that was skipped for want of a package or a browser."""

import re
import sys
from xml.etree import ElementTree

# rliable is no extra: its comparison is run by hand, in an environment of its own.
INSTALLABLE = re.compile(r"could not import '(?!rliable)|needs the \S+ extra|Chromium")

faults = [
    f"{case.get('classname')} {case.get('name')}: {reason}"
    for case in ElementTree.parse(sys.argv[1]).iter("testcase")
    for skip in case.iter("skipped")
    if INSTALLABLE.search(reason := f"{skip.get('message')} {skip.text}")
]
if faults:
    sys.exit("\n".join(["These tests must run in CI, and were skipped:", *faults]))
