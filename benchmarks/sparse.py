"""A sparse embedder: what the signature costs its customers, and whether its copies are traced."""

from pathlib import Path

import numpy as np
import torch
import transformers
from sentence_transformers import SparseEncoder

from harness import Bench, main
from nlpaudit import ModelSettings, Progress
from nlpaudit.model.loader import load_model
from nlpaudit.settings import MAX_SHIFT
from nlpaudit.thieves.thief import TINY, Training
from nlpaudit.watermark.signature.cost import sign_all
from nlpaudit.watermark.signature.signer import make_signer
from protected import Protected, key, signed_workspace, texts

VALUES_A_TEXT = 120
BUDGET = 2000
THIEF = Training("probe", TINY)
KEYS = 3


def victim(bench: Bench, sample: list[str]) -> Path:
    """Stand in for SPLADE: lower BERT-tiny's logits until its vectors are about as sparse."""
    folder = bench.work / "splade"
    if folder.exists():
        return folder
    network = transformers.AutoModelForMaskedLM.from_pretrained(TINY)
    tokenizer = transformers.AutoTokenizer.from_pretrained(TINY)
    with torch.no_grad():
        logits = [network(**tokenizer(text, return_tensors="pt")).logits[0] for text in sample]
        cuts = torch.stack([rows.amax(dim=0).topk(VALUES_A_TEXT).values[-1] for rows in logits])
        network.get_output_embeddings().bias -= cuts.median()
    network.save_pretrained(bench.work / "masked")
    tokenizer.save_pretrained(bench.work / "masked")
    SparseEncoder(str(bench.work / "masked")).save(str(folder), create_model_card=False)
    return folder


def trace(bench: Bench) -> None:
    news = [query.text for query in texts(bench.data / "wmt/newstest2015-ende.en")[:700]]
    log = bench.work / "news.txt"
    log.write_text("\n".join(news))
    folder = victim(bench, news[:100])
    dev = texts(bench.data / "banking77/test.csv.gz", skip=1)
    space = signed_workspace(bench, "sparse", folder, log, "--student", TINY)
    owner = Protected(bench, space, folder, dev)

    true = owner.outputs(owner.dev)
    library = SparseEncoder(str(folder)).encode([query.text for query in owner.dev[:200]])
    gap = np.abs([answer.embedding for answer in true[:200]] - library.to_dense().numpy()).max()
    print(f"  {np.mean([len(a.values) for a in true]):.0f} values a text; off by {gap:.1e}")

    setup = owner.owner
    signer = make_signer(setup.signature.signer, key(0), MAX_SHIFT, setup.limits, setup.rules)
    signed = [each.answer for each in sign_all(signer, owner.oracle, owner.dev)]
    task = owner.model.task
    cosine = min(map(task.kind.agreement, true, signed))
    changed = np.mean(task.comparison.changed(true, signed))
    least = min(min(answer.values, default=1) for answer in signed)
    print(
        f"  least cosine {cosine:.4f}, least value {least:.1e}, {changed:.1%} of neighbours change"
    )

    owner.steal("wiki", BUDGET, KEYS, training=THIEF)
    unsigned = load_model(ModelSettings(str(folder)), None, Progress()).model
    innocents = {
        "the model": unsigned,
        "an unguarded copy": owner.unguarded_copy(BUDGET, training=THIEF),
    }
    owner.count_false_alarms(innocents, keys=2000)


if __name__ == "__main__":
    main(__doc__, trace)
