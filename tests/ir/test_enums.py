import copy
import pickle

import pytest

from vecc.ir.expr import Op, Role
from vecc.ir.stmt import LoopKind


@pytest.mark.parametrize("enum", [Op, Role, LoopKind])
def test_quick_members_still_behave_as_an_enums(enum):
    members = list(enum)
    assert len(members) > 5
    for member in members:
        assert enum[member.name] is enum(member.value) is getattr(enum, member.name) is member
        assert pickle.loads(pickle.dumps(member)) is copy.deepcopy(member) is member
    with pytest.raises(ValueError, match="is not a valid"):
        enum("no such value")
