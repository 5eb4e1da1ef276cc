"""How cheaply can the model be copied?"""
