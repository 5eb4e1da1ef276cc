"""What most owners run today: FastAPI around the transformers pipeline."""

import sys

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from transformers import pipeline

classify = pipeline("text-classification", sys.argv[1], device="cpu", top_k=None)
app = FastAPI()


class Body(BaseModel):
    inputs: str


@app.post("/")
def answer(body: Body):
    return classify(body.inputs, truncation=True)


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), log_level="warning")
