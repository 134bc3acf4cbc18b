"""`rebalance`: make the bias model's guess useless for predicting the label.

It is of the family of LfF, JTT, EIIL and DFR, and its pieces are known ones; docs/rebalance.md credits each.
"""

from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from data_prep.support.options import Positive, Share, ShareBelowOne, Weight, option
from evil_lib.methods.sampling.flagging import Flagging
from evil_lib.methods.sampling.formulas import contrast, group_totals, lifts, trust
from evil_lib.networks.network import Network
from evil_lib.training.batches import TrainingSet
from evil_lib.training.parts import ForwardOutput
from evil_lib.training.view import TrainerView

MIXTURES = 26
TRUST_PACE = 20  # the running mean of the trust spans one such part of the run
TRUSTED_EPOCHS = 3  # after these, the network starts to agree with wrong labels too
LEAST_TRUST, MOST_TRUST = 0.01, 0.999
MARGIN_PACE = 30  # times the gap in accuracy: how far a steered margin would move in a whole run


class Rebalance(Flagging):
    """Finds the samples that defy the shortcut, and trains so that the shortcut does not pay."""

    evenness: Share = option(0.5, "At most: 0 draws all samples alike, and 1 all groups of guess and label")
    repeats: Positive = option(
        15.0, "Draws of a flagged sample before it counts as memorised", search=(5, 100)
    )
    margin: Weight = option(1.0, "Weight of the groups' log-shares, added to the logits in training")
    usual_accuracy: ShareBelowOne = option(
        0.0, "If set, the margin is steered, up to `margin`, to hold unflagged samples at this accuracy"
    )
    contrast_weight: Weight = option(0.5, "Weight of the contrastive term", search=(0.1, 3))
    doubt: bool = option(True, "Weight a flagged sample by the probability that its label is right")
    clashes: ClassVar = {"mixup": "a blend of two images is in no one group"}
    static = True
    trusts: Tensor  # of each sample, when it was last drawn
    steered_margin: Tensor
    mean_trust: Tensor  # of the flagged samples
    log_sizes: Tensor  # of the groups, in the training set
    log_shares: Tensor  # and in the batches
    idle = False
    contrasting: Tensor
    judging: Tensor

    def prepare(self, network: Network) -> None:
        super().prepare(network)
        self.register_buffer("trusts", torch.zeros(0))
        self.register_buffer("mean_trust", torch.tensor(0.5))
        if self.usual_accuracy:
            self.register_buffer("steered_margin", torch.tensor(min(1.0, self.margin)))
        for name in ("contrasting", "judging"):
            self.register_buffer(name, torch.tensor(True), persistent=False)

    def use_flags(self, data: TrainingSet) -> None:
        guesses, labels = self.guesses.cpu(), data.labels.cpu()
        if not len(self.trusts):
            self.trusts = torch.full_like(self.chances, torch.nan)
        self.idle = self.probing and torch.equal(guesses, labels)  # and so the run is ERM's, bit for bit
        if self.idle:
            return
        sizes = group_totals(guesses, labels, torch.ones(len(labels)), self.class_count)
        flagged, draws = guesses != labels, self.steps * self.run.batch_size * self.domain_count
        # The evenest mixture that does not wear the flagged samples out.
        for evenness in torch.linspace(self.evenness, 0, MIXTURES):
            data.weigh(sizes[guesses, labels] ** -evenness)
            repeats = draws * data.chances()[flagged].sum().item() / max(1, int(flagged.sum()))
            if repeats <= self.repeats:
                break
        self.contrast_until = self.steps * self.repeats / max(repeats, self.repeats)
        drawn = group_totals(guesses, labels, data.chances(), self.class_count)
        if self.probing:  # a margin above 1 must not turn the classes' own shares upside down
            drawn = lifts(len(labels) * drawn)
        # An empty group counts as one as small as the smallest.
        for name, totals in {"log_sizes": sizes, "log_shares": drawn}.items():
            self.register_buffer(
                name, totals.clamp_min(totals[totals > 0].min()).log().to(self.chances), False
            )
        self.flagged_share = flagged.double().mean().item()

    def before_step(self, trainer: TrainerView) -> None:
        if self.idle:
            return
        age = trainer.timeline.steps_in_stage(trainer.step)
        # Once the flagged samples are memorised, the shortcut is the easiest way to reach them.
        self.contrasting.fill_(age < self.contrast_until)
        self.judging.fill_(age * self.run.batch_size * self.domain_count < TRUSTED_EPOCHS * len(self.guesses))

    def margins(self, forward: ForwardOutput) -> Tensor:
        """What the guess alone says of each class, among the drawn samples."""
        return self.log_shares[self.guesses[forward.batch.rows]].log_softmax(1)

    def margin_now(self) -> Tensor | float:
        return self.steered_margin if self.usual_accuracy else self.margin

    def steer_margin(self, forward: ForwardOutput) -> None:
        """Too wide a margin teaches the shortcut's opposite, which shows in the samples that follow it."""
        labels = forward.batch.labels
        usual = self.guesses[forward.batch.rows] == labels
        own_logits = forward.logits.detach() - self.steered_margin * self.margins(forward)
        spare = (own_logits.argmax(1) == labels).float() - self.usual_accuracy
        change = MARGIN_PACE / self.steps * (spare * usual).sum() / usual.sum().clamp_min(1)
        self.steered_margin.add_(change).clamp_(0, self.margin)

    def trust_in(self, forward: ForwardOutput, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Which samples are flagged, and the trust in each one's label, by logits that ignore the guess."""
        labels, guesses = forward.batch.labels, self.guesses[forward.batch.rows]
        unguessed = torch.arange(self.class_count, device=labels.device) != guesses[:, None]
        log_prior = self.log_sizes[guesses] + unguessed * self.mean_trust.log()
        noise = self.flagged_share * (1 - self.mean_trust)
        now, earlier = trust(logits.detach(), labels, log_prior, noise), self.trusts[forward.batch.rows]
        return guesses != labels, earlier.where(earlier.isfinite() & ~self.judging, now)

    def weights(self, forward: ForwardOutput, logits: Tensor) -> Tensor:
        """Divided by their mean, so that doubt moves weight among the flagged samples, and not away."""
        flagged, trusts = self.trust_in(forward, logits)
        return torch.where(flagged & self.doubt, trusts / self.mean_trust, 1.0)

    def reweigh(self, forward: ForwardOutput) -> ForwardOutput:
        if self.idle:
            return forward
        margins, margin = self.margins(forward), self.margin_now()
        logits = forward.logits + margin * margins
        losses = cross_entropy(logits, forward.batch.labels, reduction="none")
        # What the margins do not give, the network learns for itself.
        weights = self.weights(forward, forward.logits - (1 - margin) * margins)
        return replace(forward, logits=logits, losses=losses * weights)

    def loss(self, forward: ForwardOutput, step: Tensor) -> Tensor | float:
        if self.idle or not self.contrast_weight:
            return 0.0
        weights = self.weights(forward, forward.logits - self.margins(forward))
        guesses = self.guesses[forward.batch.rows]
        term = self.contrast_weight * contrast(forward.features, forward.batch.labels, guesses, weights)
        return term * self.contrasting

    def commit(self, forward: ForwardOutput) -> None:
        if self.idle:
            return
        flagged, trusts = self.trust_in(forward, forward.logits - self.margins(forward))
        self.trusts[forward.batch.rows] = trusts
        surprise = ((trusts - self.mean_trust) * flagged).sum() / flagged.sum().clamp_min(1)
        pace = min(1.0, TRUST_PACE / self.steps)
        self.mean_trust.add_(pace * surprise).clamp_(LEAST_TRUST, MOST_TRUST)
        if self.usual_accuracy:
            self.steer_margin(forward)

    def flags(self, labels: Tensor) -> dict[str, Tensor]:
        flags = super().flags(labels)
        if self.probing and not self.doubt:  # the trust was made for a margin of 1
            return flags
        return flags | {"trust": self.trusts[flags["row"]]}
