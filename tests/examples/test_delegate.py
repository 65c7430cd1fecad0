"""examples/delegate: a pull request changes the compiler itself."""

import pytest
from backends.shipped import adopt


@pytest.mark.exhaustive
def test_a_change_to_the_simulator_turns_the_gate_red_at_once(project):
    adopt(project, "examples/delegate")
    green = project.run()
    assert green.status == 0
    assert green["models/gate@npu"]["metrics"]["delegated"] == 3
    assert green["models/residual@npu"]["metrics"]["undelegated"] == 3

    source = project.root / "simulator.cpp"
    source.write_text(source.read_text().replace("return a * b;", "return a * a;"))
    red = project.run()
    assert red.status == 1
    assert red.column("outcome") == {"models/gate@npu": "failed", "models/residual@npu": "passed"}
    result = red["models/gate@npu"]
    assert (result["kind"], result["stage"]) == ("compute", "to_edge_transform_and_lower")
    assert result["reduction"]["operators"] == ["aten.mul.Tensor"]
    assert result["reduction"]["verified"]
    assert any(name.endswith("simulator.so") for name in red.bundle(result["id"]).namelist())

    source.write_text("not C++")
    broken = project.run()
    assert broken.status == 3
    assert "simulator.cpp:1:1: error" in broken["models/gate@npu"]["message"]
