"""The recipe of Takeishi and Kalousis (AISTATS 2023), in PyTorch and torchdiffeq.

The paper leaves the size of most landscapes open; each experiment's module states the one used here.
No validation pass is made between epochs, which favours the recipe's time.
"""
