/* The two matrices of a language model that have a row for each token: its embedding and its head.
 *
 * Many models tie them, and store only the embedding. An adapter trains each by itself, so the
 * merged model needs two tensors and a config that unties them. An adapter may also have added
 * tokens. */
#pragma once

#include "model/lora/adapter.h"
#include "model/lora/base.h"

struct tmt_lora_vocabulary {
	size_t embedding, head; /* indexes in the base's model, or TMT_NO_TENSOR */
	bool is_tied;		/* and the adapter changes one of them */
	bool may_be_tied;	/* the config does not say that they are not */
	bool has_made_head;
	const struct tmt_part *embedding_parts, *head_parts; /* when they were last shared */
	uint64_t size, head_size;			     /* their rows before the merge */
};

/* Finds the two, and gives the base a head of its own if the adapter needs one. */
int tmt_lora_vocabulary_open(struct tmt_lora_base *base, const struct tmt_lora_adapter *adapter,
			     struct tmt_lora_vocabulary *out, struct tmt_error *err);

/* Whether it is the embedding, the head or the head's bias. */
bool tmt_lora_vocabulary_has(const struct tmt_lora_base *base,
			     const struct tmt_lora_vocabulary *vocabulary, size_t index);

/* If they are tied and only one has changed since the last call, gives the other its values. */
void tmt_lora_vocabulary_share(struct tmt_lora_base *base, struct tmt_lora_vocabulary *vocabulary);

/* Makes config.json describe the two as they now are. */
int tmt_lora_vocabulary_finish(struct tmt_lora_base *base,
			       const struct tmt_lora_vocabulary *vocabulary, struct tmt_error *err);
