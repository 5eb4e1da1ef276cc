"""AddSent (Jia and Liang, 2017): a sentence that looks like the answer, about something else."""
