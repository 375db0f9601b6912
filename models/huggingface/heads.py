"""The task heads of the transformers library, and the head of each of its model classes.

A head takes the hidden states of a body and returns the model's outputs, under the library's names.
"""

from collections.abc import Callable, Mapping
from functools import partial

from cyclebed.models.builder import GraphBuilder
from cyclebed.models.graph import Tensor
from cyclebed.models.huggingface.transformers import WORD_TABLE, Tokens, Transformer

Outputs = dict[str, Tensor]
Head = Callable[[GraphBuilder, Tensor, Transformer], Outputs]


def _plain(net: GraphBuilder, x: Tensor, model: Transformer) -> Outputs:
    return {"last_hidden_state": x}


def _pooled(net: GraphBuilder, x: Tensor, model: Transformer) -> Outputs:
    return {"last_hidden_state": x, "pooler_output": _pool(net, x, model)}


def _classify_sequence(
    net: GraphBuilder, x: Tensor, model: Transformer, *, labels: int | None = None
) -> Outputs:
    return {"logits": net.dense(_pool(net, x, model), labels or model.labels, name="classifier")}


def _classify_last_token(net: GraphBuilder, x: Tensor, model: Transformer) -> Outputs:
    # GPT-2 scores every token, and only then picks one.
    scores = net.dense(x, model.labels, bias=False, name="classifier")
    return {"logits": one_token(net, scores, "last_token")}


def _classify_image(net: GraphBuilder, x: Tensor, model: Transformer) -> Outputs:
    return {"logits": net.dense(one_token(net, x, "class_token"), model.labels, name="classifier")}


def _classify_tokens(net: GraphBuilder, x: Tensor, model: Transformer) -> Outputs:
    return {"logits": net.dense(x, model.labels, name="classifier")}


def _score_choices(net: GraphBuilder, x: Tensor, model: Transformer) -> Outputs:
    net.warn(
        "A multiple-choice model runs once for each choice, and its config does not say how many "
        "there are. Each row of the batch is one choice: set batch to questions x choices."
    )
    return _classify_sequence(net, x, model, labels=1)


def _find_answer(net: GraphBuilder, x: Tensor, model: Transformer) -> Outputs:
    def column(name: str) -> Tensor:
        return net.reshape(net.slice(span, -1, 1, name=name), x.shape[:2], name=f"{name}.squeeze")

    span = net.dense(x, 2, name="span")
    return {"start_logits": column("span.start"), "end_logits": column("span.end")}


def _predict_words(
    net: GraphBuilder, x: Tensor, model: Transformer, *, activation: str | None = None
) -> Outputs:
    with net.scope("lm_head"):
        x = net.dense(x, _tokens(model).width, name="transform")
        x = net.norm(net.pointwise(activation or model.activation, x))
    return {"logits": _decode(net, x, model, bias=True)}


def _predict_next_word(net: GraphBuilder, x: Tensor, model: Transformer) -> Outputs:
    return {"logits": _decode(net, x, model, bias=False)}


def _pretrain(
    net: GraphBuilder, x: Tensor, model: Transformer, *, second: str, labels: int | None = None
) -> Outputs:
    return {
        "prediction_logits": _predict_words(net, x, model)["logits"],
        second: _classify_sequence(net, x, model, labels=labels)["logits"],
    }


def _discriminate(net: GraphBuilder, x: Tensor, model: Transformer) -> Outputs:
    with net.scope("discriminator"):
        y = net.pointwise(model.activation, net.dense(x, model.width))
        y = net.dense(y, 1, name="prediction")
        return {"logits": net.reshape(y, x.shape[:2], name="squeeze")}


def _pool(net: GraphBuilder, x: Tensor, model: Transformer) -> Tensor:
    with net.scope("pooler"):
        x = net.dense(one_token(net, x, "first_token"), model.pooler_width)
        return net.pointwise(model.pooler_activation, x)


def one_token(net: GraphBuilder, x: Tensor, name: str) -> Tensor:
    batch, _, width = x.shape
    return net.reshape(net.slice(x, 1, 1, name=name), (batch, width), name=f"{name}.squeeze")


def _decode(net: GraphBuilder, x: Tensor, model: Transformer, *, bias: bool) -> Tensor:
    """A score for each word of the vocabulary, at every position."""
    name, words = "lm_head.decoder", _tokens(model).vocabulary
    if not model.tied_decoder:
        return net.dense(x, words, bias=bias, name=name)
    table = net.constant(WORD_TABLE, (x.shape[-1], words))
    return net.matmul(x, table, net.constant(f"{name}.bias", (words,)) if bias else None, name=name)


def _tokens(model: Transformer) -> Tokens:
    assert isinstance(model.source, Tokens), "only text models have heads that predict words"
    return model.source


# Each table is keyed by the end of the class's name: "ForMaskedLM" for BertForMaskedLM.
_ENCODER: Mapping[str, Head] = {
    "Model": _pooled,
    "ForMaskedLM": _predict_words,
    "ForSequenceClassification": _classify_sequence,
    "ForTokenClassification": _classify_tokens,
    "ForQuestionAnswering": _find_answer,
    "ForMultipleChoice": _score_choices,
}
_ALWAYS_GELU: Mapping[str, Head] = dict.fromkeys(
    ("ForMaskedLM", "ForCausalLM"), partial(_predict_words, activation="gelu")
)

BERT: Mapping[str, Head] = {
    **_ENCODER,
    "LMHeadModel": _predict_words,
    "ForPreTraining": partial(_pretrain, second="seq_relationship_logits", labels=2),
    "ForNextSentencePrediction": partial(_classify_sequence, labels=2),
}
ROBERTA: Mapping[str, Head] = {**_ENCODER, **_ALWAYS_GELU}
DISTILBERT: Mapping[str, Head] = {**_ENCODER, "Model": _plain}
ALBERT: Mapping[str, Head] = {**_ENCODER, "ForPreTraining": partial(_pretrain, second="sop_logits")}
ELECTRA: Mapping[str, Head] = {
    **_ENCODER,
    **_ALWAYS_GELU,
    "Model": _plain,
    "ForPreTraining": _discriminate,
}
GPT2: Mapping[str, Head] = {
    "Model": _plain,
    "LMHeadModel": _predict_next_word,
    "ForSequenceClassification": _classify_last_token,
    "ForTokenClassification": _classify_tokens,
    "ForQuestionAnswering": _find_answer,
}
VIT: Mapping[str, Head] = {"Model": _pooled, "ForImageClassification": _classify_image}
