"""A tiny recurrent (Mamba) model that ends every reply at once. Its cache can go back only to a checkpoint."""

import gguf
import numpy as np

from tests.support.parrot import END, START, byte_alphabet

WIDTH, INNER, STATE, RANK, KERNEL = 64, 128, 16, 4, 4


def filled(value, *shape):
    return np.full(shape, value, np.float32)


def write_recurrent(target):
    letters = byte_alphabet()
    tokens = [*letters, START, END]
    writer = gguf.GGUFWriter(target, "mamba")
    writer.add_block_count(1)
    writer.add_context_length(16384)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(0)
    writer.add_head_count(0)
    writer.add_ssm_conv_kernel(KERNEL)
    writer.add_ssm_inner_size(INNER)
    writer.add_ssm_state_size(STATE)
    writer.add_ssm_time_step_rank(RANK)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.NORMAL] * len(letters) + [gguf.TokenType.CONTROL] * 2)
    writer.add_token_merges([f"{letters[0]} {letters[1]}"])
    writer.add_bos_token_id(tokens.index(START))
    writer.add_eos_token_id(tokens.index(END))
    writer.add_add_bos_token(False)

    output = filled(0, len(tokens), WIDTH)
    output[tokens.index(END)] = 1
    for name, tensor in {
        "token_embd.weight": filled(1, len(tokens), WIDTH),
        "output.weight": output,
        "output_norm.weight": filled(1, WIDTH),
        "blk.0.attn_norm.weight": filled(1, WIDTH),
        "blk.0.ssm_in.weight": filled(0, 2 * INNER, WIDTH),
        "blk.0.ssm_conv1d.weight": filled(0, INNER, KERNEL),
        "blk.0.ssm_conv1d.bias": filled(0, INNER),
        "blk.0.ssm_x.weight": filled(0, RANK + 2 * STATE, INNER),
        "blk.0.ssm_dt.weight": filled(0, INNER, RANK),
        "blk.0.ssm_dt.bias": filled(0, INNER),
        "blk.0.ssm_a": filled(-1, INNER, STATE),
        "blk.0.ssm_d": filled(0, INNER),
        "blk.0.ssm_out.weight": filled(0, WIDTH, INNER),
    }.items():
        writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
