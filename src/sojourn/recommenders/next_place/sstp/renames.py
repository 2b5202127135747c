"""Stored names of SSTP that changed after format 1."""

from sojourn.core.artifact_migration import RenameTable

FORMAT_1_RENAMES = RenameTable(
    arrays={
        "user_keys": "user_id_hashes",
        "place_keys": "place_id_hashes",
        "category_keys": "category_id_hashes",
        "embeddings.slot": "time_slot",
        "familiarity": "visit_count_embedding",
        "gap": "gap_embedding",
        "geography.ends": "attention_projection",
        "norm": "output_norm",
        "place_head.reluctance": "distance_penalty",
        "preferences": "sequence_encoders",
        "preferences.#.#.blocks.#.#.inputs": "qkv_projection",
        "repeats": "repeat_head",
        "scale": "input_norm",
        "timing": "query_time_encoder",
        "timing.mixer": "feed_forward",
        "timing.wait": "elapsed_time",
    }
)
