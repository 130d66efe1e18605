import pytest
from toys import Answering

from osnip_bench import PluginError


class Unplannable(Answering):
    def expand(self, layers):
        raise KeyError(layers)


def test_a_fault_while_planning_names_the_plugin_and_the_method(run):
    with pytest.raises(PluginError, match="'Unplannable' raised KeyError in expand"):
        run(attack=Unplannable())
