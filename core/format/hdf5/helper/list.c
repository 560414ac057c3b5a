/* Lists a file by walking its hard links. Each is a path, unless it leads to an ancestor. */
#include "base/cbor_write.h"
#include "format/hdf5/helper/helper.h"

/* What tells one object from another changed in libhdf5 1.12. */
#if H5_VERSION_GE(1, 12, 0)
typedef H5O_token_t object_token;
static object_token token_of(hid_t object)
{
	H5O_info2_t info = { 0 };
	H5Oget_info3(object, &info, H5O_INFO_BASIC);
	return info.token;
}
#else
typedef haddr_t object_token;
static object_token token_of(hid_t object)
{
	H5O_info_t info = { 0 };
	H5Oget_info2(object, &info, H5O_INFO_BASIC);
	return info.addr;
}
#endif

struct walk {
	struct tmt_buffer *out;
	struct tmt_buffer path;
	struct tmt_buffer attributes; /* pairs: the root's, and each group's under its path */
	object_token ancestors[TMT_MAX_NESTING];
	size_t depth, links;
	/* Links can share groups, so a small file can have any number of paths. */
	uint64_t max_links;
	const char *limit; /* the message for a limit that was exceeded */
};

static struct tmt_buffer *field(struct walk *walk, const char *key)
{
	tmt_cbor_add_text(walk->out, tmt_span_of(key));
	return walk->out;
}

static void start_entry(struct walk *walk)
{
	tmt_buffer_add_byte(walk->out, TMT_CBOR_MAP << 5 | TMT_CBOR_INDEFINITE);
	tmt_cbor_add_head(field(walk, "name"), TMT_CBOR_BYTES, walk->path.len);
	tmt_buffer_add_span(walk->out, tmt_buffer_span(&walk->path));
}

static void skip(struct walk *walk, enum tmt_skip_kind kind, const char *why)
{
	start_entry(walk);
	tmt_cbor_add_text(field(walk, "why"), tmt_span_of(why));
	if (kind == TMT_SKIP_OBJECT)
		tmt_buffer_add_byte(field(walk, "is_object"), TMT_CBOR_TRUE);
	tmt_buffer_add_byte(walk->out, TMT_CBOR_BREAK);
}

/* The path ends with a slash, unless it is the root's. */
static herr_t skip_lost_attribute(hid_t object, const char *name, const H5A_info_t *info,
				  void *context)
{
	struct walk *walk = context;
	size_t len = walk->path.len;
	const char *why = helper_why_attribute_is_lost(object, name);
	tmt_buffer_add_string(&walk->path, name);
	if (why)
		skip(walk, TMT_SKIP_UNSUPPORTED, why);
	walk->path.len = len;
	return 0;
}

static void add_plain_range(struct walk *walk, hid_t dataset, hid_t type, uint64_t count)
{
	H5T_class_t class = H5Tget_class(type);
	size_t size = H5Tget_size(type);
	haddr_t offset = H5Dget_offset(dataset);
	bool fills_its_bytes =
		(class != H5T_INTEGER && class != H5T_ENUM) || H5Tget_precision(type) == 8 * size;
	/* Behind a user block, a dataset that was never written has an offset all the same. */
	if (offset == HADDR_UNDEF || !fills_its_bytes || count == 0 ||
	    H5Dget_storage_size(dataset) / size != count)
		return;
	tmt_cbor_add_uint(field(walk, "offset"), offset);
	if (H5Tget_order(type) == H5T_ORDER_BE)
		tmt_buffer_add_byte(field(walk, "is_big_endian"), TMT_CBOR_TRUE);
}

/* False if it is skipped. */
static bool add_dataset(struct walk *walk, hid_t dataset)
{
	AUTOID creation = H5Dget_create_plist(dataset);
	H5D_layout_t layout = H5Pget_layout(creation);
	/* Even asking for the shape of such a dataset would open the files that it names. */
	if (layout == H5D_VIRTUAL || H5Pget_external_count(creation) != 0) {
		skip(walk, TMT_SKIP_UNSUPPORTED, "its data is in other files or datasets");
		return false;
	}
	AUTOID type = H5Dget_type(dataset);
	AUTOID space = H5Dget_space(dataset);
	hsize_t shape[H5S_MAX_RANK];
	int rank = H5Sget_simple_extent_dims(space, shape, NULL);
	struct tmt_error why;
	const char *dtype = helper_dtype(dataset, type),
		   *encoding = helper_encoding(creation, &why);
	bool is_null = H5Sget_simple_extent_type(space) == H5S_NULL;
	if (is_null || !helper_holds_numbers(type)) {
		skip(walk, TMT_SKIP_OBJECT,
		     is_null ? "it has no shape" : "it holds strings or references");
		return false;
	}
	if (rank < 0 || !dtype || !encoding) {
		skip(walk, TMT_SKIP_UNSUPPORTED,
		     !dtype    ? "its elements are records, lists or an unusual type of number" :
		     !encoding ? why.text :
				 "its shape cannot be read");
		return false;
	}
	start_entry(walk);
	tmt_cbor_add_text(field(walk, "dtype"), tmt_span_of(dtype));
	tmt_cbor_add_text(field(walk, "encoding"), tmt_span_of(encoding));
	tmt_cbor_add_uint(field(walk, "stored_size"), H5Dget_storage_size(dataset));
	tmt_cbor_add_head(field(walk, "shape"), TMT_CBOR_ARRAY, (uint64_t)rank);
	for (int axis = 0; axis < rank; axis++)
		tmt_cbor_add_uint(walk->out, shape[axis]);
	if (layout == H5D_CONTIGUOUS)
		add_plain_range(walk, dataset, type, (uint64_t)H5Sget_simple_extent_npoints(space));
	tmt_buffer_add_byte(field(walk, "attributes"), TMT_CBOR_MAP << 5 | TMT_CBOR_INDEFINITE);
	helper_add_attributes(dataset, TMT_SPAN(""), walk->out);
	tmt_buffer_add_byte(walk->out, TMT_CBOR_BREAK);
	tmt_buffer_add_byte(walk->out, TMT_CBOR_BREAK);
	return true;
}

/* A dataset or a named type. Attributes that no tensor carries become the container's. */
static void visit_leaf(struct walk *walk, hid_t object)
{
	bool is_served = H5Iget_type(object) == H5I_DATASET && add_dataset(walk, object);
	tmt_buffer_add_byte(&walk->path, '/');
	if (!is_served)
		helper_add_attributes(object, tmt_buffer_span(&walk->path), &walk->attributes);
	H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_INC, NULL, skip_lost_attribute, walk);
}

static void skip_link(struct walk *walk, H5L_type_t type)
{
	/* What a soft link leads to is served or skipped under its own path. */
	if (type == H5L_TYPE_SOFT)
		skip(walk, TMT_SKIP_OBJECT, "it is a soft link");
	else if (type == H5L_TYPE_HARD)
		skip(walk, TMT_SKIP_UNSUPPORTED,
		     HELPER_LIBRARY " cannot open it: it is in a newer format, or damaged");
	else
		skip(walk, TMT_SKIP_UNSUPPORTED, "it is a link to another file");
}

static herr_t visit_link(hid_t group, const char *name, const H5L_info_t *link, void *context);

static herr_t visit_group(struct walk *walk, hid_t group)
{
	object_token token = token_of(group);
	for (size_t i = 0; i < walk->depth; i++)
		if (memcmp(&walk->ancestors[i], &token, sizeof(token)) == 0) {
			skip(walk, TMT_SKIP_OBJECT, "it is a link to a group that holds it");
			return 0;
		}
	if (walk->depth == TMT_MAX_NESTING) {
		walk->limit = "its groups are nested deeper than the limit of 256";
		return -1;
	}
	if (walk->depth > 0)
		tmt_buffer_add_byte(&walk->path, '/');
	walk->ancestors[walk->depth++] = token;
	helper_add_attributes(group, tmt_buffer_span(&walk->path), &walk->attributes);
	H5Aiterate2(group, H5_INDEX_NAME, H5_ITER_INC, NULL, skip_lost_attribute, walk);
	herr_t status = H5Literate(group, H5_INDEX_NAME, H5_ITER_INC, NULL, visit_link, walk);
	walk->depth--;
	return status;
}

static herr_t visit_link(hid_t group, const char *name, const H5L_info_t *link, void *context)
{
	struct walk *walk = context;
	if (++walk->links > walk->max_links ||
	    walk->out->len + walk->attributes.len > TMT_MAX_HEADER / 2) {
		walk->limit = "it has more paths than the limit for a file of its size";
		return -1;
	}
	size_t len = walk->path.len;
	herr_t status = 0;
	tmt_buffer_add_string(&walk->path, name);
	AUTOID object = link->type == H5L_TYPE_HARD ? H5Oopen(group, name, H5P_DEFAULT) : -1;
	if (object < 0)
		skip_link(walk, link->type);
	else if (H5Iget_type(object) == H5I_GROUP)
		status = visit_group(walk, object);
	else
		visit_leaf(walk, object);
	walk->path.len = len;
	return status;
}

int helper_list(hid_t file, struct tmt_buffer *out, struct tmt_error *err)
{
	hsize_t size = 0;
	H5Fget_filesize(file, &size);
	struct walk walk = { .out = out, .max_links = tmt_min(4096 + size / 16, TMT_MAX_TENSORS) };
	AUTOID root = H5Gopen2(file, "/", H5P_DEFAULT);
	tmt_buffer_add_byte(out, TMT_CBOR_ARRAY << 5 | TMT_CBOR_INDEFINITE);
	int rc = 0;
	if (visit_group(&walk, root) < 0)
		rc = walk.limit ? tmt_malformed(err, "%s", walk.limit) :
				  helper_fail("its groups cannot be read", err);
	start_entry(&walk);
	tmt_buffer_add_byte(field(&walk, "attributes"), TMT_CBOR_MAP << 5 | TMT_CBOR_INDEFINITE);
	tmt_buffer_add_span(out, tmt_buffer_span(&walk.attributes));
	for (int open = 3; open > 0; open--)
		tmt_buffer_add_byte(out, TMT_CBOR_BREAK);
	out->failed |= walk.path.failed || walk.attributes.failed;
	tmt_buffer_free(&walk.path);
	tmt_buffer_free(&walk.attributes);
	return rc < 0 ? rc : tmt_buffer_check(out, err);
}
