from nemo_tune.measure import CAUSES
from nemo_tune.measure.causes import signature
from nemo_tune.outcomes import Blame


def test_only_what_is_understood_is_proof_against_the_settings():
    proofs = {name for name, cause in CAUSES.items() if cause.is_proof}
    assert proofs == {
        *("void", "out_of_memory", "host_memory", "numerics", "no_training"),
        *("tp_overlap", "refused"),
    }
    assert {CAUSES[name].blame for name in proofs} == {Blame.SETTINGS}


def test_a_signature_ignores_what_differs_between_jobs():
    one = signature("[rank0]: KeyError: 'a' at 0x7f01 on node 3")
    assert one == signature("5: [rank5]: KeyError: 'a' at 0x7fff on node 12")
    assert one != signature("[rank0]: KeyError: 'b' at 0x7f01 on node 3")
