"""Tunes a small public language model, and generates with it on the tuned kernels.

It needs `transformers` and a service for this machine: run `hiptune serve` first.
"""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import hiptune.torch

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPU = torch.cuda.is_available()

tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.bfloat16 if GPU else torch.float32)
model.to("cuda" if GPU else "cpu")

example = tokenizer("Any text of a few tokens will do.", return_tensors="pt").to(model.device)
# The CPU backend is for trying things out. Its kernels are slower than PyTorch's, which would otherwise stay.
options = {"tokens": (1, 1024)} if GPU else {"tokens": (1, 16), "budget": {"trials": 1}, "keep_slower": True}
fast = hiptune.torch.optimize(model, example, inplace=True, **options)

prompt = tokenizer("The capital of France is", return_tensors="pt").to(model.device)
print(tokenizer.decode(fast.generate(**prompt, max_new_tokens=64 if GPU else 4)[0]))
print(hiptune.torch.report(fast))
