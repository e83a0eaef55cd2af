import hashlib
import itertools

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from toy import Network, deal, examples

from tocsin.errors import FederationError
from tocsin.federation import Federation, Patience, Privacy, Reach, Step, in_process, shamir
from tocsin.federation.masks import apply_masks
from tocsin.federation.messages import decode, encode
from tocsin.federation.privacy import FINE
from tocsin.federation.question import Question
from tocsin.federation.recovery import unmask
from tocsin.federation.ring import Ring
from tocsin.packing import pack

SIZE = 4096
# Site number n answers (n + 1) * times in every place.
NUMBER = Step(
    "number",
    lambda site, arguments: np.full(SIZE, (int(site.name[1:]) + 1) * arguments["times"]),
    lambda _: Reach(size=SIZE, largest=1 << 24, norm=1e9, unit="site"),
)
FLOWS = Step("flows", lambda site, _: np.full(SIZE, len(site.examples)), lambda _: Reach(size=SIZE, largest=1, norm=1))
FAINT = Privacy(epsilon=1000)


def network(count, **rules):
    return Network(deal(examples(1000 * count), count), [NUMBER, FLOWS], **rules)


def ticking(seconds=3, sleep=lambda _: None):
    return Patience(seconds=seconds, clock=itertools.count().__next__, sleep=sleep)


def resend(link, name, request, **changes):
    fields = {**decode(request), **changes}
    del fields["version"]
    return decode(link.members[name].handle(encode(fields.pop("kind"), **fields)))


def test_what_a_site_sends_is_noise_and_the_sum_is_exact():
    link = network(3, exact=True)
    federation = Federation(link)
    for _ in range(2):
        assert (federation.sum(NUMBER, {"times": -7}) == -42).all()
    for name in link.names:
        first, second = (reply["words"] for _, reply in link.sent(name, "answer"))
        for sent in (first, second, first - second):
            assert stats.chisquare(np.bincount(sent, minlength=256)).pvalue > 1e-9


def test_masks_are_aes_256_in_counter_mode():
    # Test case 13 and 14 of the GCM specification: with a zero key, the encryptions of blocks 0, 1 and 2.
    words = np.zeros(12, "<u4")
    apply_masks(words, [(bytes(32), True)])
    assert words.tobytes().hex() == (
        "dc95c078a2408989ad48a21492842087530f8afbc74536b9a963b4f1c4cb738bcea7403d4d606b6e074ec5d3baf39d18"
    )


@given(st.lists(st.integers(-(2**60), 2**60) | st.integers(-70_000, 70_000), min_size=1, max_size=4))
def test_the_ring_holds_every_sum_up_to_its_bound(parts):
    ring = Ring.holding(sum(map(abs, parts)))
    sent = [ring.pack(ring.embed(np.array([part, -part]))) for part in parts]
    assert ring.signed(sum(ring.unpack(one, 2) for one in sent)).tolist() == [sum(parts), -sum(parts)]


def test_headroom_is_checked():
    with pytest.raises(FederationError, match="does not fit in 64 bits"):
        Ring.holding(2**63)
    with pytest.raises(FederationError, match="does not fit the ring"):
        in_process(deal(examples(9), 3), [NUMBER]).sum(NUMBER, {"times": 1 << 24})


@given(st.integers(2, 9), st.randoms())
def test_any_threshold_of_shares_gives_the_secret_and_fewer_do_not(threshold, random):
    secret = shamir.new_secret()
    chosen = random.sample(sorted(shamir.split(secret, range(1, 11), threshold).items()), threshold)
    assert shamir.combine(dict(chosen)) == secret
    assert shamir.combine(dict(chosen[1:])) != secret


def test_a_hub_cannot_subtract_two_exact_sums_even_across_restarts():
    link = network(4, exact=True)
    assert Federation(link).sum(NUMBER, {"times": 1})[0] == 10
    del link.members["s03"]
    for name in link.names:
        link.members[name] = link.start(name)
    with pytest.raises(FederationError, match="only in a sum over all the sites that it pinned"):
        Federation(link).sum(NUMBER, {"times": 1})
    assert len(link.sent("s00", "answer")) == 1


def test_masks_do_not_cancel_when_sites_are_asked_different_things():
    link = network(3, exact=True)
    Federation(link)
    request = link.sent("s00", "agree")[0][0]
    total = 0
    for name, times in zip(link.names, (1, 0, 0), strict=True):
        question = Question(step="number", arguments=pack({"times": times}), number=1)
        total += resend(link, name, request, kind="answer", question=question.to_bytes())["words"].view("<u4")
    assert (total == 1).mean() < 0.01


def test_a_replayed_message_is_refused_and_the_run_goes_on():
    link = network(3, exact=True)
    federation = Federation(link)
    federation.sum(NUMBER, {"times": 1})
    assert "replay" in resend(link, "s00", link.sent("s00", "answer")[0][0])["why"]
    assert "already agreed" in resend(link, "s00", link.sent("s00", "agree")[0][0])["why"]
    assert federation.sum(NUMBER, {"times": 2})[0] == 12


def test_a_hub_cannot_stand_in_for_a_site():
    link = network(3, exact=True)
    link.members["s02"] = link.start("s02", identity=Ed25519PrivateKey.generate())
    with pytest.raises(FederationError, match="the key of s02 does not match its pinned fingerprint"):
        Federation(link)


def test_a_hub_cannot_swap_a_signed_key():
    link = network(3, exact=True)
    Federation(link)
    (hello, _), (agree, _) = link.sent("s00", "hello")[0], link.sent("s00", "agree")[0]
    adverts = decode(agree)["adverts"] | {"s00": resend(link, "s00", hello)["advert"]}
    adverts["s01"]["key"] = adverts["s02"]["key"]
    assert "s01 did not sign" in resend(link, "s00", agree, adverts=adverts)["why"]


def test_without_noise_a_run_waits_for_a_dropped_site():
    link = network(4, exact=True)

    def come_back(_):
        link.members["s01"], link.lose = link.start("s01"), lambda name, kind: False

    federation = Federation(link, patience=ticking(sleep=come_back))
    link.lose = lambda name, kind: name == "s01"
    assert federation.sum(NUMBER, {"times": 1})[0] == 10

    federation = Federation(link, patience=ticking())
    link.lose = lambda name, kind: name == "s01"
    with pytest.raises(FederationError, match="gave up waiting for s01"):
        federation.sum(NUMBER, {"times": 1})


@pytest.mark.parametrize(
    ("lost_at", "flows"), [("share", 4000), ("answer", 4000), ("confirm", 5000), ("release", 5000)]
)
def test_with_noise_a_run_goes_on_without_a_site(lost_at, flows):
    link = network(5)
    federation = Federation(link, privacy=FAINT)
    link.lose = lambda name, kind: (name, kind) == ("s02", lost_at)
    assert federation.sum(FLOWS, {}, share=0.4).mean() == pytest.approx(flows, abs=0.1)
    assert federation.sum(FLOWS, {}, share=0.4).mean() == pytest.approx(4000, abs=0.1)
    assert federation.left_out == {"s02": "it stopped answering"}


def test_a_late_answer_stays_hidden():
    link = network(5)
    federation = Federation(link, privacy=FAINT)
    link.lose = lambda name, kind: (name, kind) == ("s02", "answer")
    federation.sum(FLOWS, {}, share=0.4)
    request, late = link.sent("s02", "answer")[0]
    assert stats.chisquare(np.bincount(late["words"], minlength=256)).pvalue > 1e-9

    # The hub now has the site's pairwise secret, and can strip those masks: its own mask still hides the answer.
    survivors = [name for name in link.names if name != "s02"]
    keys = {name: bytes.fromhex(link.sent(name, "share")[0][1]["key"]) for name in link.names}
    released = {
        link.names.index(name) + 1: {k: bytes.fromhex(v) for k, v in link.sent(name, "release")[0][1]["shares"].items()}
        for name in survivors
    }
    content = decode(request)["question"].tobytes()
    ring = Question.from_bytes(content).ring(FLOWS.reach({}), 5)
    everyone = sum(ring.unpack(link.sent(name, "answer")[0][1]["words"], SIZE) for name in link.names)
    for choice in (survivors, link.names):
        total = everyone.copy()
        unmask(total, hashlib.sha256(content).digest(), keys, choice, released)
        assert (np.abs(ring.signed(total) / FINE) < 1e5).mean() < 0.01

    # And no site will now say that it answered after all.
    for name in survivors:
        refusal = resend(link, name, link.sent(name, "confirm")[0][0], survivors=link.names)
        assert "not waiting to be confirmed" in refusal["why"]


def test_a_hub_that_tells_sites_different_survivors_gets_no_shares():
    link = network(5)
    federation = Federation(link, privacy=FAINT, patience=ticking())
    honest = link.exchange

    def lying(messages):
        if "s00" in messages and decode(messages["s00"])["kind"] == "confirm":
            lie = encode("confirm", run=decode(messages["s00"])["run"], survivors=link.names[:4])
            messages = {**messages, "s00": lie, "s01": lie}
        return honest(messages)

    link.exchange = lying
    with pytest.raises(FederationError, match="needs 4 sites that agree"):
        federation.sum(FLOWS, {}, share=0.5)
    assert not any(link.sent(name, "release") for name in link.names)


@given(st.binary(max_size=200) | st.sampled_from(["agree", "share", "answer", "confirm", "release", "shell", "hello"]))
def test_a_malformed_message_is_refused(junk):
    link = Network(deal(examples(9), 3), [], exact=True)
    Federation(link)
    request = link.sent("s00", "hello")[0][0]
    message = junk if isinstance(junk, bytes) else encode(junk, run=decode(request)["run"])
    assert decode(link.members["s00"].handle(message))["kind"] == "refusal"


def test_another_version_is_named():
    reply = decode(network(3).members["s00"].handle(pack({"version": 99, "kind": "hello"})))
    assert "protocol 99" in reply["why"]


def test_a_site_that_sends_junk_is_left_out_of_a_noisy_run():
    link = network(5)
    link.members["s04"].handle = lambda _: b"junk"
    federation = Federation(link, privacy=FAINT)
    assert federation.sum(FLOWS, {}, share=0.5).mean() == pytest.approx(4000, abs=0.1)
