"""Tiny models and text, made on the spot from fixed seeds."""

import json
import random
import string

import tokenizers as tk
import torch
import transformers
from tokenizers import normalizers, pre_tokenizers, processors

from nlpaudit.model import libraries
from nlpaudit.tasks.encoding import Tokenizer

GOOD = ["good", "great", "warm", "funny", "fine", "lovely"]
BAD = ["bad", "dull", "late", "cracked", "awful", "poor"]
PLAIN = """the a an of and to in is was it on at for with that film town people place time old they
had but not bridge steel harbour museum children garden shop train what when who where how did
made river road house year king song game team ship island church school water light""".split()  # noqa: SIM905
WORDS = GOOD + BAD + PLAIN
ARCHITECTURES = {
    "bert": "wordpiece",
    "distilbert": "wordpiece",
    "electra": "wordpiece",
    "roberta": "bpe",
    "modernbert": "bpe",
    "xlm-roberta": "unigram",
    "albert": "unigram",
    "deberta": "bpe",
    "deberta-v2": "unigram",
}
SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 64,
}
CHARACTERS = string.ascii_lowercase + string.digits + ".,?!'"


def sentence(rng, low=5, high=12):
    words = rng.choices(PLAIN, k=rng.randint(low, high))
    words[rng.randrange(len(words))] = rng.choice(GOOD + BAD)
    return " ".join(words) + "."


def sentences(count, seed=0):
    rng = random.Random(seed)
    return [sentence(rng) for _ in range(count)]


def customer_sentences(count, seed=0):
    """Real traffic, for a detector: it has a vocabulary and a word order of its own."""
    rng, things = random.Random(seed), PLAIN[-22:]

    def clause():
        return f"{' '.join(rng.sample(things, 2))} was {rng.choice(GOOD + BAD)}"

    return [f"{clause()} {rng.choice(things)} {clause()}." for _ in range(count)]


def is_mixed(text):
    words = set(text.replace(".", " ").split())
    return bool(words & set(GOOD) and words & set(BAD))


def mood(text):
    words = text.lower().replace(".", " ").split()
    return int(sum((word in GOOD) - (word in BAD) for word in words) > 0)


def vocabulary(extra=()):
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    return list(
        dict.fromkeys([*special, *WORDS, *extra, *CHARACTERS, *(f"##{c}" for c in CHARACTERS)])
    )


def backend(kind="wordpiece", cased=False):
    if kind == "wordpiece":
        tokens = vocabulary([word.title() for word in WORDS] if cased else ())
        made = tk.Tokenizer(
            tk.models.WordPiece({t: i for i, t in enumerate(tokens)}, unk_token="[UNK]")
        )
        made.normalizer = normalizers.BertNormalizer(lowercase=not cased)
        made.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        made.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        made.add_special_tokens(tokens[:5])
        return made
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    if kind == "bpe":
        made = tk.Tokenizer(tk.models.BPE())
        made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
        trainer = tk.trainers.BpeTrainer(
            vocab_size=450, special_tokens=special, initial_alphabet=alphabet, show_progress=False
        )
        made.train_from_iterator(sentences(200), trainer)
        made.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), True, False)
        return made
    pieces = [*((t, 0.0) for t in special), *((f"▁{w}", -1.0) for w in WORDS)]
    made = tk.Tokenizer(tk.models.Unigram([*pieces, *((c, -9.0) for c in CHARACTERS + "▁")], 3))
    made.normalizer = normalizers.Lowercase()
    made.pre_tokenizer = pre_tokenizers.Metaspace()
    made.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> $B:1 </s>:1", [("<s>", 0), ("</s>", 2)]
    )
    made.add_special_tokens(special)
    return made


def tokenizer(kind="wordpiece", max_tokens=64):
    return Tokenizer(backend(kind).to_str(), max_tokens, int(kind != "wordpiece"))


def build(
    folder,
    kind="bert",
    head="SequenceClassification",
    labels=("bad", "good"),
    seed=0,
    cased=False,
    **settings,
):
    """Saves a random model with its tokenizer, and returns the network."""
    libraries.transformers()
    words = backend(ARCHITECTURES[kind], cased)
    pad = int(ARCHITECTURES[kind] != "wordpiece")
    sizes = {
        "vocab_size": words.get_vocab_size(),
        "hidden_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "hidden_dim" if kind == "distilbert" else "intermediate_size": 64,
        "max_position_embeddings": 64 + 2 * ("roberta" in kind),
        "pad_token_id": pad,
        "initializer_range": 0.2,
        "id2label": dict(enumerate(labels)),
    }
    special = {
        "electra": {"embedding_size": 16},
        "albert": {"embedding_size": 16},
        "roberta": {"type_vocab_size": 1},
        "xlm-roberta": {"type_vocab_size": 1},
        "deberta": {
            "pooler_hidden_size": 32,
            "relative_attention": True,
            "pos_att_type": ["c2p", "p2c"],
        },
        "deberta-v2": {
            "pooler_hidden_size": 32,
            "relative_attention": True,
            "pos_att_type": ["c2p", "p2c"],
            "position_buckets": 16,
        },
        "modernbert": {"num_hidden_layers": 2, "local_attention": 8}
        | dict.fromkeys(["bos_token_id", "cls_token_id"], 0)
        | dict.fromkeys(["eos_token_id", "sep_token_id"], 2),
    }
    config = transformers.AutoConfig.for_model(kind, **sizes | special.get(kind, {}) | settings)
    torch.manual_seed(seed)
    network = getattr(transformers, f"AutoModel{head and 'For'}{head}").from_config(config).eval()
    network.save_pretrained(folder)
    words.save(str(folder / "tokenizer.json"))
    return network


def torch_logits(network, folder, *texts):
    """What transformers itself computes for one unpadded query."""
    encoding = tk.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(*texts)
    inputs = {"input_ids": torch.tensor([encoding.ids])}
    if getattr(network.config, "type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = torch.tensor([encoding.type_ids])
    with torch.no_grad():
        return network(**inputs).logits[0].numpy()


def build_any(folder, kind, head="SequenceClassification", words=None, **settings):
    """Any architecture, under a BERT tokenizer that is saved as transformers saves one."""
    libraries.transformers()
    vocab = {token: index for index, token in enumerate(vocabulary())}
    transformers.BertTokenizer(vocab=vocab, **words or {}).save_pretrained(folder)
    sizes = {"vocab_size": len(vocab), "initializer_range": 0.3, "pad_token_id": 0}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **sizes | settings)
    getattr(transformers, f"AutoModelFor{head}").from_config(config).save_pretrained(folder)
    return folder


def transformers_logits(folder, *texts):
    """From a freshly loaded model and its own tokenizer."""
    network = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(*texts, return_tensors="pt")
    with torch.no_grad():
        return network(**inputs).logits[0].numpy()


def edit_json(path, **changes):
    """A value of None removes the key."""
    content = (json.loads(path.read_text()) if path.exists() else {}) | changes
    path.write_text(json.dumps({k: v for k, v in content.items() if v is not None}))


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def qa_rows(count, seed=0):
    """Questions whose answer is the one word of praise or blame in the passage."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        context = sentence(rng, 20, 30)
        answer = next(word for word in context[:-1].split() if word in GOOD + BAD)
        question = f"what {' '.join(rng.sample(PLAIN, 4))}?"
        rows.append({"question": question, "context": context, "answers": [answer]})
    return rows


def build_embedder(folder, pooling="mean", more=(), **settings):
    """Saved by sentence-transformers itself, which it returns."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules as models

    base = build_any(folder / "base", "bert", "MaskedLM", **SMALL | {"hidden_size": 96})
    encoder = models.Transformer(str(base), max_seq_length=24)
    pooled = models.Pooling(96, pooling, include_prompt=settings.pop("include_prompt", True))
    model = SentenceTransformer(modules=[encoder, pooled, *more], device="cpu", **settings)
    model.save(str(folder), create_model_card=False)
    return model


def build_reranker(folder):
    build_any(
        folder, "bert", num_labels=1, **SMALL | {"hidden_size": 96, "initializer_range": 0.15}
    )
    edit_json(folder / "config.json", sbert_ce_default_activation_function="torch.nn.Identity")
    return folder


def build_tagger(folder, **settings):
    tags = dict(enumerate(["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]))
    sizes = SMALL | {"hidden_size": 96, "max_position_embeddings": 64, "initializer_range": 0.08}
    words = {"model_max_length": 64}
    build_any(folder, "bert", "TokenClassification", words, id2label=tags, **sizes | settings)
    network = transformers.AutoModelForTokenClassification.from_pretrained(folder)
    network.classifier.weight.data *= 3
    network.classifier.bias.data[0] = 4
    network.save_pretrained(folder)
    return folder
