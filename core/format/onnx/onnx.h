/* ONNX: one protobuf message, whose graphs hold tensors as initializers and in the attributes of
 * nodes. message.c walks messages, tensor.c reads one tensor, and onnx.c finds them all. */
#pragma once

#include "base/protobuf.h"
#include "format/cursor.h"

/* The numbers of the fields that are used, by message. */
enum { MODEL_GRAPH = 7, MODEL_METADATA = 14, MODEL_TRAINING = 20, MODEL_FUNCTION = 25 };
enum { GRAPH_NODE = 1, GRAPH_INITIALIZER = 5, GRAPH_SPARSE = 15, FUNCTION_NODE = 7 };
enum { FUNCTION_NAME = 1, FUNCTION_DEFAULT = 11 };
enum { NODE_INPUT = 1, NODE_OUTPUT = 2, NODE_NAME = 3, NODE_OPERATOR = 4 };
enum { NODE_ATTRIBUTE = 5, NODE_DOMAIN = 7 };
enum { ATTRIBUTE_NAME = 1, ATTRIBUTE_TENSOR = 5, ATTRIBUTE_GRAPH = 6, ATTRIBUTE_GRAPHS = 11 };
enum { ATTRIBUTE_FLOATS = 7, ATTRIBUTE_INTS = 8, ATTRIBUTE_TENSORS = 10, ATTRIBUTE_REFERENCE = 21 };
enum { ATTRIBUTE_SPARSE = 22, ATTRIBUTE_SPARSES = 23 };
enum { TYPE_STRING = 8 };
enum { DIMS = 1, DATA_TYPE = 2, SEGMENT = 3, NAME = 8, RAW_DATA = 9, EXTERNAL = 13, LOCATION = 14 };
enum { FLOATS = 4, INT32S = 5, INT64S = 7, DOUBLES = 10, UINT64S = 11 };
enum { KEY = 1, VALUE = 2 };

struct onnx {
	const struct tmt_format_input *input;
	struct tmt_cursor cursor;
	struct tmt_buffer attributes;
	struct tmt_buffer scaled; /* struct tmt_scaled_input */
	uint64_t text_bytes;	  /* of all that has been copied out of the file */
	/* Most models keep all their external data in one file. */
	struct tmt_span last_location;
	struct tmt_source *last_external;
};

/* A range of the file. Walking a message uses its range up. */
struct message {
	uint64_t start, end;
};

struct field {
	struct tmt_protobuf_field head;
	struct message body; /* empty unless it is bytes */
};

/* False at the end of the message, and after a failure. */
bool tmt_onnx_next_field(struct onnx *onnx, struct message *message, struct field *field);

/* Copies a field's body into the arena. All copies together count against the header limit. */
struct tmt_span tmt_onnx_text(struct onnx *onnx, struct message body, struct tmt_arena *arena);

/* The body of the first such field. Only if there is none, it is empty and starts at 0. */
struct message tmt_onnx_find(struct onnx *onnx, struct message message, unsigned number);

/* The text of the first such field; empty if there is none. */
struct tmt_span tmt_onnx_find_text(struct onnx *onnx, struct message message, unsigned number,
				   struct tmt_arena *arena);

#define FOR_FIELDS(each, onnx, message)                                                            \
	for (struct field each = { .body = (message) }, walk = each;                               \
	     tmt_onnx_next_field((onnx), &walk.body, &(each));)

/* `name` is absent if the tensor's own is to be used. */
int tmt_onnx_read_tensor(struct onnx *onnx, struct message message, struct tmt_span name,
			 struct tmt_error *err);

/* The same for a sparse tensor, whose own name is that of its values. */
int tmt_onnx_read_sparse(struct onnx *onnx, struct message message, struct tmt_span name,
			 struct tmt_error *err);

/* Turns a part of flat u64 indices into the "coords" of a tensor of this shape. */
int tmt_onnx_unravel(struct tmt_part *part, const uint64_t *sizes, size_t rank,
		     struct tmt_arena *arena, struct tmt_error *err);

/* An attribute's own list of numbers, which does not say how long it is. */
int tmt_onnx_read_list(struct onnx *onnx, struct message attribute, unsigned field,
		       struct tmt_span name, struct tmt_error *err);

/* A Constant node may hold its numbers in an attribute's own fields. */
int tmt_onnx_read_constant(struct onnx *onnx, struct message attribute, struct tmt_span name,
			   struct tmt_error *err);
