"""The base-pair loss for users of transformers.Trainer, on the fused path."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Trainer

from genolib.dna import kmers
from genolib.errors import InputError
from genolib.lm.loss import Criterion, Loss
from genolib.lm.model import has_plain_head
from genolib.lm.native import llama


class BPTrainer(Trainer):
    """A Trainer whose loss is GENERator's: the mean over targets, for the whole optimiser step.

    `processing_class` is a k-mer tokenizer. `bp_loss_only` leaves out special targets such as </s>.
    `specials_count_as_a` gives the published numbers, in which probability on a special token counts as A.
    """

    def __init__(
        self,
        processing_class: Any = None,
        bp_loss_only: bool = False,
        *,
        specials_count_as_a: bool = False,
        **trainer_arguments: Any,
    ) -> None:
        older_name = trainer_arguments.pop("tokenizer", None)
        tokenizer = older_name if processing_class is None else processing_class
        k = getattr(tokenizer, "k", None) or _kmer_size(tokenizer)
        # The published trainer takes any object with the right attributes; Trainer would try to save it.
        super().__init__(
            processing_class=tokenizer if hasattr(tokenizer, "save_pretrained") else None, **trainer_arguments
        )
        self.bp_loss_only, self.criterion = bp_loss_only, Criterion(k, specials_count_as_a)
        self.model_accepts_loss_kwargs = True
        # DataParallel copies the output layer to each GPU, where the fused loss cannot follow.
        self._fused = self.args.n_gpu <= 1 and has_plain_head(self.model)
        self._evaluated = torch.zeros(2, dtype=torch.float64)

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        loss, wanted, logits = self._loss(model, inputs, keep_logits=return_outputs)
        if num_items_in_batch is None:
            mean = loss.total / wanted.sum().clamp(min=1)
        else:
            # The count is of all processes, whose gradients are then averaged.
            mean = loss.total * self.accelerator.num_processes / torch.as_tensor(num_items_in_batch).clamp(min=1)
        return (mean, {"loss": mean, "logits": logits}) if return_outputs else mean

    def prediction_step(
        self, model: nn.Module, inputs: dict[str, Any], prediction_loss_only: bool, ignore_keys: list[str] | None = None
    ) -> Any:
        if inputs.get("labels") is None:
            return super().prediction_step(model, inputs, prediction_loss_only, ignore_keys)
        inputs = self._prepare_inputs(inputs)
        with torch.no_grad(), self.compute_loss_context_manager():
            loss, wanted, logits = self._loss(model, inputs, keep_logits=not prediction_loss_only)
        rows = torch.stack(
            [loss.each.new_zeros(wanted.shape).masked_scatter(wanted, loss.each).sum(1), wanted.sum(1)], 1
        )
        self._evaluated += self.accelerator.gather_for_metrics(rows).sum(0).cpu()
        return loss.total / wanted.sum().clamp(min=1), logits, None if prediction_loss_only else inputs["labels"]

    def evaluation_loop(self, *arguments: Any, **options: Any) -> Any:
        self._evaluated.zero_()
        output = super().evaluation_loop(*arguments, **options)
        # Trainer averages the batches' means, which would depend on the batch size.
        name = f"{options.get('metric_key_prefix', 'eval')}_loss"
        if output.metrics and name in output.metrics:
            output.metrics[name] = float(self._evaluated[0] / self._evaluated[1].clamp(min=1))
        return output

    def _get_num_items_in_batch(self, batch_samples: list[Any], device: torch.device) -> Tensor | None:
        if not batch_samples or "labels" not in batch_samples[0]:
            return None
        count = torch.stack([self._wanted(batch).sum() for batch in batch_samples]).sum().to(device)
        return self.accelerator.gather(count).sum()

    def _wanted(self, inputs: dict[str, Any]) -> Tensor:
        """[rows, length - 1]: the places whose next token is a target."""
        labels = inputs["labels"][:, 1:]
        wanted = labels >= kmers.FIRST_KMER if self.bp_loss_only else (labels > kmers.OOV) & (labels != kmers.PAD)
        # One packed sequence's end does not predict the next one's start.
        return wanted & (inputs["position_ids"][:, 1:] > 0) if "position_ids" in inputs else wanted

    def _loss(self, model: nn.Module, inputs: dict[str, Any], keep_logits: bool) -> tuple[Loss, Tensor, Tensor | None]:
        if "labels" not in inputs:
            raise InputError("BPTrainer: the batch has no `labels`. Give each row its input_ids as labels, unshifted.")
        wanted = self._wanted(inputs)
        targets = inputs["labels"][:, 1:][wanted]
        weights = torch.ones_like(targets, dtype=torch.float32)
        predicting = nn.functional.pad(wanted, (0, 1))
        places = predicting.flatten().nonzero()[:, 0]
        arguments = {name: value for name, value in inputs.items() if name != "labels"} | {"use_cache": False}
        if keep_logits or not self._fused:
            logits = model(**arguments).logits
            loss = self.criterion.from_logits(logits.flatten(0, 1)[places], targets, weights)
            return loss, wanted, logits if keep_logits else None

        network, losses = self.accelerator.unwrap_model(model), []
        head, body = network.get_output_embeddings(), network.base_model

        def fused(hidden: Tensor) -> Tensor:
            losses.append(
                self.criterion.fused(hidden.flatten(0, 1).index_select(0, places), head.weight, targets, weights)
            )
            return losses[0].total.view(1, 1, 1)

        layers = _forward_replaced(body, llama.stand_in(body, predicting)) if llama.is_body(body) else nullcontext()
        # The loss stands in for the output layer, so it runs inside whatever wraps the model (DDP, FSDP, autocast).
        with _forward_replaced(head, fused), layers:
            total = model(**arguments).logits.sum()
        return Loss(total, losses[0].each), wanted, None


@contextmanager
def _forward_replaced(layer: nn.Module, forward: Any) -> Iterator[None]:
    own = vars(layer).get("forward")
    layer.forward = forward
    try:
        yield
    finally:
        del layer.forward
        if own:
            layer.forward = own


def _kmer_size(tokenizer: Any) -> int:
    """k of a tokenizer that AutoTokenizer loaded, which has the vocabulary but not the attribute."""
    ids = tokenizer.get_vocab() if hasattr(tokenizer, "get_vocab") else {}
    for k in range(1, kmers.MAX_K + 1):
        if ids.get("A" * k) == kmers.FIRST_KMER and sorted(ids, key=ids.__getitem__) == kmers.vocabulary(k):
            return k
    raise InputError("BPTrainer: processing_class is not a k-mer tokenizer. Give it genolib.KmerTokenizer(k).")
