"""distilgpt2 generates on the device that is named the tokens that it generates on the CPU."""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"
tokenizer = AutoTokenizer.from_pretrained(NAME, padding_side="left", pad_token="<|endoftext|>")
model = AutoModelForCausalLM.from_pretrained(NAME)
prompts = tokenizer(["A stream is a queue of", "Two threads"], return_tensors="pt", padding=True)
expected, found = (
    model.to(device).generate(**prompts.to(device), max_new_tokens=40, repetition_penalty=1.5)
    for device in ("cpu", sys.argv[1])
)
print(*tokenizer.batch_decode(found, skip_special_tokens=True), sep="\n")
assert str(found.device) == sys.argv[1]
assert found.tolist() == expected.tolist() and len(expected.unique()) > 40
