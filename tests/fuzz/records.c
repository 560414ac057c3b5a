/* The input is the bodies of records, with <RECORD> between them. They get their checksums, and
 * follow an empty manifest of either version. If that file opens, repair keeps what it shows. */
#include "format/zt/records.h"
#include "fuzz.h"
#include "model/times.h"
#include "store/manifest.h"
#include "store/recover.h"

#define SEPARATOR "<RECORD>"
enum { MANIFEST_OFFSET = 3 * 4096 };

static struct tmt_error err;

static void add_records(struct tmt_buffer *out, struct tmt_span input, uint64_t checksum)
{
	while (input.len > 0) {
		const char *end = memmem(input.bytes, input.len, SEPARATOR, strlen(SEPARATOR));
		size_t len = end ? (size_t)(end - input.bytes) : input.len;
		char *record = tmt_buffer_extend(out, 16 + len);
		PROMISE(record);
		tmt_store_le64(record + 8, len);
		memcpy(record + 16, input.bytes, len);
		checksum = tmt_hash(record + 8, 8 + len, checksum);
		tmt_store_le64(record, checksum);
		input = tmt_span_after(input, end ? len + strlen(SEPARATOR) : len);
	}
}

static void write_file(const struct tmt_zt_version *version, struct tmt_span input)
{
	const struct tmt_zt_file empty = { .version = version,
					   .manifest = version->empty_manifest };
	struct tmt_zt_journal journal = { .unsynced_from = UINT64_MAX, .has_records = true };
	TMT_AUTOMANIFEST struct tmt_manifest *manifest = NULL;
	TMT_BUFFER(encoded);
	TMT_BUFFER(records);
	PROMISE(tmt_manifest_new(&empty, &manifest, &err) == 0);
	PROMISE(tmt_manifest_encode(manifest, &journal, &encoded, &err) == 0);
	add_records(&records, input, journal.checksum);
	if (version->manifest_meets_footer)
		memcpy(encoded.bytes + encoded.len - 8, &(uint64_t){ htobe64(records.len) }, 8);

	TMT_BUFFER(file);
	uint8_t footer[TMT_ZT_FOOTER_MAX];
	tmt_buffer_add(&file, version->magic, TMT_ZT_MAGIC_SIZE);
	tmt_buffer_resize(&file, MANIFEST_OFFSET);
	tmt_buffer_add_span(&file, tmt_buffer_span(&encoded));
	tmt_buffer_add_span(&file, tmt_buffer_span(&records));
	version->make_footer(footer, file.len, tmt_buffer_span(&encoded), MANIFEST_OFFSET);
	tmt_buffer_add(&file, footer, version->footer_size);
	bundle_write("m", tmt_buffer_span(&file));
}

/* False if the file does not open. */
static bool summarize(uint64_t *sum, size_t *records)
{
	TMT_AUTOCONTAINER struct tmt_container *container = NULL;
	struct tmt_options options = tmt_options_default();
	if (tmt_container_open("m", &options, &container, &err) < 0)
		return false;
	*records = container->model->zt->records.count;
	*sum = tmt_cbor_count(container->model->attributes);
	TMT_FOR_TENSORS(tensor, container->model)
		*sum += tmt_tensor_fingerprint(tensor);
	explore_container(container);
	return true;
}

static bool repair(void)
{
	struct tmt_runtime *runtime = tmt_runtime_new(0);
	struct tmt_repair_report report;
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	PROMISE(runtime && tmt_container_lock("m", &source, &err) == 0);
	int rc = tmt_repair(runtime, source, &report, &err);
	PROMISE(!report.cut_path);
	tmt_runtime_free(runtime);
	return rc == 0;
}

bool fuzz_records(struct tmt_span input)
{
	const struct tmt_zt_version *const versions[] = { &tmt_zt2, &tmt_zt12 };
	TMT_FOR_ARRAY(version, versions) {
		uint64_t before, after;
		size_t records;
		write_file(*version, input);
		if (summarize(&before, &records) && repair())
			PROMISE(summarize(&after, &records) && after == before && records == 0);
		bundle_clear();
	}
	return true;
}
