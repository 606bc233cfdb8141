"""agentctl --help."""

import re

from click.testing import CliRunner

from agentctl.cli import agentctl


def test_each_command_is_listed_once_under_those_who_use_it():
    sections = CliRunner().invoke(agentctl, ["--help"]).output.split("Commands for ")[1:]
    listed = {section.partition(":")[0]: re.findall(r"(?m)^  ([\w-]+)", section) for section in sections}
    assert sorted(name for names in listed.values() for name in names) == sorted(agentctl.commands)
    assert "switch" in listed["operators"]
    assert listed["administrators"][0] == "install"
    assert "review" in listed["approvers"]
    assert "usage" in listed["analysts and approvers"]
    assert "mcp" in listed["agents"]
