"""These attacks copy a model from its answers.

"The paper" in these modules is Krishna et al. (2020), "Thieves on Sesame Street! Model Extraction
of BERT-based APIs". The victim is the model that is copied, and the student is the thief's model.
"""
