"""A model that says a given text at a given place, whatever came before: its logits depend on the position alone."""

from dataclasses import replace

import numpy as np

from tools.polyglot_model import add_tokenizer
from tools.random_model import RandomModel, Shape

WIDTH = 256
END = 1


def write_parrot(path, templates, prompt_tokens, script, own_template=""):
    class Parrot(RandomModel):
        def add_tokenizer(self):
            self.shape = replace(self.shape, vocabulary=add_tokenizer(self.writer, templates))

        def add_vector(self, name, size):
            self.writer.add_tensor(name, np.ones(size, np.float32))
            self.add_zeros(name.replace("weight", "bias"), size)

        def add_zeros(self, name, *shape):
            self.writer.add_tensor(name, np.zeros(shape, np.float32))

        def add_matrix(self, name, *shape):
            self.add_zeros(f"{name}.weight", *shape)

        def add_layer(self, name, rows):
            self.add_matrix(name, rows, WIDTH)
            self.add_zeros(f"{name}.bias", rows)

        def add_attention(self, block):
            self.add_layer(f"{block}.attn_qkv", 3 * WIDTH)
            self.add_layer(f"{block}.attn_output", WIDTH)

        def add_feed_forward(self, block):
            self.add_vector(f"{block}.ffn_norm.weight", WIDTH)
            self.add_layer(f"{block}.ffn_up", WIDTH)
            self.add_layer(f"{block}.ffn_down", WIDTH)

    model = Parrot(Shape("gpt2", layers=1, width=WIDTH, feed_forward=WIDTH, heads=4, kv_heads=4, head_size=64))
    model.writer.add_layer_norm_eps(1e-5)
    if own_template:
        model.writer.add_chat_template(own_template)
    # Each step has a channel of its own, and the last channel ends the text.
    steps = np.clip(np.arange(model.shape.context) - prompt_tokens + 1, 0, len(script))
    output = np.zeros((model.shape.vocabulary, WIDTH), np.float32)
    output[[*script, END], np.arange(len(script) + 1)] = 1
    model.writer.add_tensor("position_embd.weight", np.eye(WIDTH, dtype=np.float32)[steps])
    model.writer.add_tensor("output.weight", output)
    return model.save(path)
