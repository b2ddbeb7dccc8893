import pytest
from support import ROOT

pytestmark = pytest.mark.slow  # the benchmarks need the peers


def test_new_tables_replace_their_own_devices_and_keep_the_others():
    from benchmarks.__main__ import SECTIONS, with_tables

    page = (ROOT / "docs" / "speed.md").read_text()
    for section in SECTIONS:
        first = with_tables(with_tables(page, section, "cpu", "OLD"), section, "tpu", r"A \1 TPU")
        second = with_tables(first, section, "cpu", "NEW")
        assert second == first.replace("OLD", "NEW") != first and r"A \1 TPU" in second
