"""AddSent (Jia and Liang, 2017) adds a sentence that only looks like the answer."""
