"""Keeps the list of faults in step with the source. `python -m tools.mutation` plants them."""

import pytest

from tools.mutation.faults import MARKER, ROOT, Fault, StaleFaultError, read_faults, turned_on, with_faults


def test_every_fault_has_its_one_place_in_the_source():
    faults = read_faults()
    assert len({fault.name for fault in faults}) == len(faults) >= 40
    for fault in faults:
        source = (ROOT / fault.file).read_text()
        begin, end = fault.span_in(source)
        assert source[begin:end] != fault.wrong


def test_faults_nest_and_ignore_how_code_is_wrapped():
    faults = [Fault(1, "f", "outer", "return @a + b@;", "0"), Fault(2, "f", "inner", "@a@ + b", "1")]
    planted = with_faults("return a +\n  b;", faults)
    assert planted.endswith("return (PLANTED == 1 ? (0) : ((PLANTED == 2 ? (1) : (a)) +\n  b));")
    with pytest.raises(StaleFaultError, match="2 places for the fault 'inner'"):
        with_faults("return a + b; a + b", faults)


def test_only_a_build_with_the_marker_can_have_a_fault_turned_on():
    fault = read_faults()[2]
    assert turned_on(b"<" + MARKER.to_bytes(8, "little"), fault) == b"<\3" + bytes(7)
    with pytest.raises(StaleFaultError, match="not built with faults"):
        turned_on(b"an ordinary build", fault)
