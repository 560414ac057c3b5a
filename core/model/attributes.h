/* Attributes of a container or a tensor: a CBOR map with text keys, or an absent span for none. */
#pragma once

#include "base/cbor_write.h"

/* Steps through the attributes, with a cursor from tmt_cbor_enter(). */
bool tmt_attributes_next(struct tmt_cbor_cursor *cursor, struct tmt_span *key,
			 struct tmt_span *value);

/* The value's item (the last, if the key is repeated), or an absent span. */
struct tmt_span tmt_attributes_get(struct tmt_span attributes, struct tmt_span key);

/* Adds to `out` the attributes with `key` set to the item `value`, or removed if that is absent. */
void tmt_attributes_with(struct tmt_buffer *out, struct tmt_span attributes, struct tmt_span key,
			 struct tmt_span value);

/* The same in place, with NULL to remove. The map `*attributes` then lies in `storage`. */
int tmt_attributes_update(struct tmt_span *attributes, struct tmt_buffer *storage, const char *key,
			  const struct tmt_buffer *value, struct tmt_error *err);

/* Adds a value as users see it: text as it is, anything else as JSON. */
void tmt_attribute_show(struct tmt_buffer *out, struct tmt_span value);

/* The reverse: adds the item that `text` stands for, of the same type as the item `previous`, or
 * as text if that is absent. -EINVAL if it is no value of that type. */
int tmt_attribute_parse(struct tmt_buffer *out, struct tmt_span text, struct tmt_span previous,
			struct tmt_error *err);

/* Adds the attributes `base` in their order, with the values that the map `set` has and without the
 * keys of the map `removed`, and then the rest of `set`. Unlike tmt_attributes_with(), it sorts
 * nothing. */
void tmt_attributes_patch(struct tmt_buffer *out, struct tmt_span base, struct tmt_span set,
			  struct tmt_span removed);

/* Adds a map with its pairs in the order in which they came, repeats included. */
void tmt_attributes_finish(const struct tmt_cbor_map *map, struct tmt_buffer *out);

/* Adds the bytes that a text item gives in hex. False if it is anything else. */
bool tmt_attribute_unhex(struct tmt_buffer *out, struct tmt_span item);

/* For many lookups in one map, which it borrows from. */
struct tmt_attribute_index {
	struct tmt_buffer pairs;
};

void tmt_attribute_index_free(struct tmt_attribute_index *index);
#define TMT_ATTRIBUTE_INDEX(name)                                                                  \
	TMT_CLEANUP(tmt_attribute_index_free) struct tmt_attribute_index name = { 0 }

int tmt_attribute_index_build(struct tmt_attribute_index *index, struct tmt_span attributes,
			      struct tmt_error *err);

/* As tmt_attributes_get(). */
struct tmt_span tmt_attribute_index_get(const struct tmt_attribute_index *index,
					struct tmt_span key);
