"""This example puts the guard in your own FastAPI app, around a transformers classifier.

    MODEL=model/ MODEL_FINGERPRINT=... uvicorn fastapi_app:app

`audit detector status` prints the fingerprint.
"""

import os
from contextlib import asynccontextmanager
from typing import Annotated

import torch
from fastapi import Body, FastAPI, Header, HTTPException
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from nlpaudit import Guard, Label, Query, RejectedError

tokenizer = AutoTokenizer.from_pretrained(os.environ["MODEL"])
model = AutoModelForSequenceClassification.from_pretrained(os.environ["MODEL"])
guard = Guard(model=os.environ["MODEL_FINGERPRINT"], pad_id=tokenizer.pad_token_id)


@asynccontextmanager
async def lifespan(app):
    """Close the guard when the app stops, so that it saves what it still holds."""
    yield
    guard.close()


app = FastAPI(lifespan=lifespan)


# A plain `def` runs in a thread, as it must: the guard may wait for its ledger.
# The account must come from your own authentication. Here a gateway sets the header.
@app.post("/classify")
def classify(texts: Annotated[list[str], Body(min_length=1)], x_account: Annotated[str, Header()]):
    batch = tokenizer(texts, truncation=True, padding=True, return_tensors="pt")
    with torch.inference_mode():
        output = model(**batch, output_hidden_states=True)

    # The detector reads the last layer: the first token's state, then the mean over real tokens.
    states = output.hidden_states[-1]
    mask = batch["attention_mask"].unsqueeze(-1)
    mean_state = (states * mask).sum(1) / mask.sum(1)
    features = torch.cat([states[:, 0], mean_state], dim=1)

    answers = []
    for row in output.logits.softmax(-1).tolist():
        scores = {model.config.id2label[index]: score for index, score in enumerate(row)}
        best_label = max(scores, key=scores.get)
        answers.append(Label(best_label, scores))
    try:
        answers = guard.protect(
            [Query(text) for text in texts],
            batch["input_ids"],
            answers,
            account=x_account,
            logits=output.logits.numpy(),
            features=features.numpy(),
        )
    except RejectedError as error:
        raise HTTPException(403, str(error)) from None
    return [{"label": answer.label, "score": answer.score} for answer in answers]
