/* Encodes and checks the journal that a manifest has while its file is mounted. */
#include "format/zt/zt.h"

enum { JOURNAL_WORDS = 5, WORD = 8 }; /* four fields and the checksum */

void tmt_zt_journal_add(struct tmt_buffer *out, const struct tmt_zt_journal *journal)
{
	const uint64_t words[JOURNAL_WORDS] = {
		htole64(journal->session),
		htole64(journal->generation),
		htole64(journal->data_end),
		htole64(journal->unsynced_from),
	};
	tmt_cbor_add_head(out, TMT_CBOR_BYTES, sizeof(words));
	tmt_buffer_add(out, words, sizeof(words));
}

static uint64_t checksum(struct tmt_span manifest, size_t journal_end)
{
	uint64_t before = tmt_hash(manifest.bytes, journal_end - WORD, 0);
	return tmt_hash(manifest.bytes + journal_end, manifest.len - journal_end, before);
}

void tmt_zt_journal_seal(struct tmt_buffer *manifest, size_t journal_end)
{
	if (!manifest->failed)
		tmt_store_le64(manifest->bytes + journal_end - WORD,
			       checksum(tmt_buffer_span(manifest), journal_end));
}

int tmt_zt_journal_read(struct tmt_zt_file *file, struct tmt_span journal, struct tmt_span padding,
			struct tmt_error *err)
{
	if (!journal.bytes)
		return 0;
	struct tmt_span covered = file->manifest;
	if (padding.bytes)
		covered.len = (size_t)(padding.bytes - covered.bytes);
	size_t end = (size_t)(journal.bytes + journal.len - covered.bytes);
	struct tmt_cbor_head head = tmt_cbor_head(journal.bytes);
	if (head.kind != TMT_CBOR_BYTES || head.argument != (size_t)JOURNAL_WORDS * WORD ||
	    end > covered.len ||
	    tmt_load_le64(covered.bytes + end - WORD) != checksum(covered, end))
		return tmt_malformed(err, "its manifest was only partly written");

	uint64_t words[JOURNAL_WORDS];
	memcpy(words, journal.bytes + head.len, sizeof(words));
	file->journal = (struct tmt_zt_journal){
		.session = le64toh(words[0]),
		.generation = le64toh(words[1]),
		.data_end = le64toh(words[2]),
		.unsynced_from = le64toh(words[3]),
	};
	file->has_journal = file->journal.data_end <= file->manifest_offset;
	return 0;
}
