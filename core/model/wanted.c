#include "model/wanted.h"

#include "model/attributes.h"

/* zTensor 2's limits on a tensor's attributes. A directory's attributes must keep to them too,
 * since the directory may become a tensor. */
enum { MAX_ATTRIBUTE_DEPTH = 29, MAX_KEY = 1024 };

enum { DTYPE, SHAPE, LAYOUT, REQUESTED, WHY, ATTRIBUTES, PART, FIELDS };
static const char *const keys[] = {
	"dtype", "shape", "layout", "requested", "why", "attributes", "part", NULL,
};

bool tmt_wanted_is_key(struct tmt_span key)
{
	return tmt_span_is(key, TMT_WANTED_KEY) || tmt_span_is(key, TMT_WANTED_DIRECTORY_KEY);
}

static struct tmt_buffer *field(struct tmt_cbor_map *map, int which)
{
	return tmt_cbor_map_key(map, tmt_span_of(keys[which]));
}

static void encode(struct tmt_buffer *out, const struct tmt_wanted *wanted)
{
	const struct tmt_type_spec *type = &wanted->type;
	TMT_CBOR_MAP(map);
	TMT_BUFFER(shape);
	TMT_BUFFER(why);
	TMT_BUFFER(attributes);
	tmt_cbor_add_text(field(&map, DTYPE), tmt_type_spec_type_name(type));
	tmt_type_spec_add_shape(&shape, type);
	if (type->has_shape)
		tmt_cbor_add_text(field(&map, SHAPE), tmt_buffer_span(&shape));
	if (type->layout.bytes)
		tmt_cbor_add_text(field(&map, LAYOUT), type->layout);
	tmt_buffer_add_byte(field(&map, REQUESTED),
			    type->is_requested ? TMT_CBOR_TRUE : TMT_CBOR_FALSE);
	tmt_buffer_add_escaped(&why, wanted->why);
	tmt_cbor_add_text(field(&map, WHY), tmt_buffer_span(&why));
	if (wanted->part.bytes)
		tmt_cbor_add_text(field(&map, PART), wanted->part);
	/* In a byte string, since they may already nest as deeply as a manifest allows. */
	if (tmt_cbor_count(wanted->attributes) > 0) {
		struct tmt_buffer *value = field(&map, ATTRIBUTES);
		tmt_cbor_normalize(&attributes, wanted->attributes, true);
		tmt_cbor_add_head(value, TMT_CBOR_BYTES, attributes.len);
		tmt_buffer_add_span(value, tmt_buffer_span(&attributes));
	}
	tmt_cbor_map_finish(&map, out);
	out->failed |= shape.failed || why.failed || attributes.failed;
}

int tmt_wanted_set(struct tmt_span *attributes, struct tmt_buffer *storage, const char *key,
		   const struct tmt_wanted *wanted, struct tmt_error *err)
{
	TMT_BUFFER(value);
	if (wanted)
		encode(&value, wanted);
	return tmt_attributes_update(attributes, storage, key, wanted ? &value : NULL, err);
}

static bool decode_attributes(struct tmt_span item, struct tmt_span *out)
{
	struct tmt_error ignored;
	if (tmt_cbor_kind(item) != TMT_CBOR_BYTES)
		return !item.bytes;
	*out = tmt_span_after(item, tmt_cbor_head(item.bytes).len);
	if (tmt_cbor_check(*out, (struct tmt_cbor_rules){ true, MAX_ATTRIBUTE_DEPTH }, &ignored) ||
	    tmt_cbor_kind(*out) != TMT_CBOR_MAP)
		return false;
	struct tmt_span name;
	TMT_FOR_CBOR_PAIRS(key, value, *out)
		if (!tmt_cbor_text(key, &name) || name.len == 0 || name.len > MAX_KEY ||
		    tmt_span_has(name, '\0'))
			return false;
	return true;
}

bool tmt_wanted_get(struct tmt_span attributes, const char *key, struct tmt_wanted *out)
{
	struct tmt_span map = tmt_cbor_get(attributes, key), fields[FIELDS], text;
	struct tmt_type_spec *type = &out->type;
	struct tmt_error ignored;
	if (tmt_cbor_kind(map) != TMT_CBOR_MAP)
		return false;
	tmt_cbor_fields(map, keys, fields);
	*out = (struct tmt_wanted){ .type.dtype = tmt_u8 };
	type->is_requested = tmt_cbor_kind(fields[REQUESTED]) == TMT_CBOR_BOOL &&
			     (uint8_t)fields[REQUESTED].bytes[0] == TMT_CBOR_TRUE;
	tmt_cbor_text(fields[PART], &out->part);
	/* Presetting the name admits an unknown type that a user could not have spelled. */
	if (!tmt_cbor_text(fields[DTYPE], &type->foreign_type) ||
	    tmt_type_spec_set_dtype(type, type->foreign_type, &ignored) < 0)
		return false;
	if (tmt_cbor_text(fields[SHAPE], &text) &&
	    tmt_type_spec_set_shape(type, text, &ignored) < 0)
		return false;
	if (tmt_cbor_text(fields[LAYOUT], &text) ?
		    tmt_type_spec_set_layout(type, text, &ignored) < 0 :
		    !out->part.bytes)
		return false;
	return tmt_cbor_text(fields[WHY], &out->why) &&
	       decode_attributes(fields[ATTRIBUTES], &out->attributes);
}

int tmt_wanted_check(const struct tmt_tensor *tensor, struct tmt_error *err)
{
	struct tmt_wanted wanted;
	bool is_flat = tmt_wanted_get(tensor->attributes, TMT_WANTED_KEY, &wanted);
	if (!is_flat && !tmt_wanted_get(tensor->attributes, TMT_WANTED_DIRECTORY_KEY, &wanted))
		return 0;
	return tmt_fail(
		err, ENOTSUP,
		"tensor '%s' %s: %s; .meta/errors of a mount has the setfattr that mends it",
		TMT_SHOW(tensor->name),
		is_flat ? "does not fit its dtype, shape and layout" :
			  "is a part of a tensor whose parts do not fit",
		TMT_SHOW(wanted.why));
}

static void add_shell_word(struct tmt_buffer *out, struct tmt_span word)
{
	/* Messages hold no control characters, so those need the $'...' form. */
	bool is_printable = tmt_utf8_printable_prefix(word) == word.len;
	tmt_buffer_add_string(out, is_printable ? "'" : "$'");
	for (size_t i = 0; i < word.len; i++) {
		unsigned char byte = (unsigned char)word.bytes[i];
		if (!is_printable && (byte < ' ' || byte > '~' || byte == '\'' || byte == '\\'))
			tmt_buffer_printf(out, "\\%03o", byte);
		else if (byte == '\'')
			tmt_buffer_add_string(out, "'\\''");
		else
			tmt_buffer_add_byte(out, byte);
	}
	tmt_buffer_add_byte(out, '\'');
}

/* Adds a command to a list of them. An absent value removes the attribute. */
static void add_setfattr(struct tmt_buffer *commands, const char *name, struct tmt_span value,
			 struct tmt_span path)
{
	tmt_buffer_printf(commands, "%ssetfattr -%c user.tensor.%s ", commands->len ? " && " : "",
			  value.bytes ? 'n' : 'x', name);
	if (value.bytes) {
		tmt_buffer_add_string(commands, "-v ");
		add_shell_word(commands, value);
		tmt_buffer_add_byte(commands, ' ');
	}
	add_shell_word(commands, path);
}

static void add_file_remedy(struct tmt_buffer *commands, struct tmt_type_spec type,
			    const struct tmt_tensor *flat, struct tmt_span path)
{
	TMT_BUFFER(shape);
	if (tmt_type_spec_fit_rows(&type, flat)) {
		tmt_type_spec_add_shape(&shape, &type);
	} else {
		if (!tmt_span_equal(type.layout, flat->layout))
			add_setfattr(commands, "layout", flat->layout, path);
		if (!tmt_span_equal(tmt_type_spec_type_name(&type),
				    tmt_part_type_name(flat->parts)))
			add_setfattr(commands, "dtype", tmt_part_type_name(flat->parts), path);
		tmt_tensor_add_shape(&shape, flat);
	}
	if (type.has_shape || commands->len == 0)
		add_setfattr(commands, "shape", tmt_buffer_span(&shape), path);
	commands->failed |= shape.failed;
}

void tmt_wanted_add_remedy(struct tmt_buffer *out, const struct tmt_type_spec *wanted,
			   const struct tmt_tensor *flat, struct tmt_span path)
{
	TMT_BUFFER(commands);
	if (flat)
		add_file_remedy(&commands, *wanted, flat, path);
	if (!flat && wanted->layout.bytes)
		add_setfattr(&commands, "layout", TMT_NO_SPAN, path);
	if (!flat && wanted->has_shape)
		add_setfattr(&commands, "shape", TMT_NO_SPAN, path);
	tmt_buffer_add_span(out, tmt_buffer_span(&commands));
	out->failed |= commands.failed;
}
