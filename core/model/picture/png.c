#include "model/picture/png.h"

#include "base/interrupt.h"
#include "base/library.h"
#include "model/allowance.h"
#include "model/f64_reader.h"
#include "model/picture/shades.h"
#include "model/verify.h"
#include "stream/blocks.h"

#include <png.h>
#include <stdio.h>
#include <zlib.h>

/* In pixels. A small tensor is enlarged towards USUAL_SIDE, since viewers would blur it. */
enum { MAX_SIDE = 1024, USUAL_SIDE = 512, MIN_SIDE = 32 };
/* What is rare is enlarged, to show in a thumbnail too: a NaN or an infinity to a spot, and a dead
 * line or one of the darkest outliers to this width. */
enum { SPOT_SIDE = 11, LINE_WIDTH = 3 };
/* A chunk's length, name and CRC; and room for our own two chunks. */
enum {
	CHUNK_OVERHEAD = 12,
	MAX_DESCRIPTION = 256,
	OWN_CHUNKS = 2 * CHUNK_OVERHEAD + MAX_DESCRIPTION
};

/* The size of a cell and of the whole picture, in pixels. */
struct geometry {
	size_t cell_height, cell_width, height, width;
};

struct png {
	struct tmt_blocks blocks;
	const struct tmt_tensor *tensor;
	bool verify;
};

static __typeof__(png_image_write_to_memory) *write_to_memory;

static struct geometry geometry_of(const struct tmt_tensor *tensor)
{
	struct tmt_matrix matrix = tmt_matrix_of(tensor);
	size_t rows = tmt_min(tmt_max(matrix.rows, 1), MAX_SIDE);
	size_t columns = tmt_min(tmt_max(matrix.columns, 1), MAX_SIDE);
	size_t zoom = USUAL_SIDE / tmt_max(rows, columns);
	size_t height = tmt_max(zoom, tmt_divide_up(MIN_SIDE, rows));
	size_t width = tmt_max(zoom, tmt_divide_up(MIN_SIDE, columns));
	return (struct geometry){ height, width, rows * height, columns * width };
}

static png_image image_of(struct geometry geometry)
{
	return (png_image){ .version = PNG_IMAGE_VERSION,
			    .width = (png_uint_32)geometry.width,
			    .height = (png_uint_32)geometry.height,
			    .format = PNG_FORMAT_RGB_COLORMAP,
			    .flags = PNG_IMAGE_FLAG_FAST,
			    .colormap_entries = TMT_SHADE_COUNT };
}

uint64_t tmt_png_size(const struct tmt_tensor *tensor)
{
	png_image image = image_of(geometry_of(tensor));
	return PNG_IMAGE_PNG_SIZE_MAX(image) + OWN_CHUNKS;
}

int tmt_png_check(const struct tmt_tensor *tensor, struct tmt_error *err)
{
	uint64_t count, used = 0;
	int rc = tmt_f64_reader_count(tensor, &count, err) ?:
							     tmt_allowance_charge(&used, tensor, err);
	return rc < 0 ? tmt_fail_in(err, rc, "it cannot be drawn") : 0;
}

static int measure(const struct png *png, struct tmt_heat_map *map, struct tmt_error *err)
{
	struct tmt_runtime *runtime = png->blocks.stream.runtime;
	TMT_F64_READER(values);
	uint64_t total;
	if (png->verify)
		TMT_TRY(tmt_verify_tensor(runtime, png->tensor, err));
	TMT_TRY(tmt_f64_reader_count(png->tensor, &total, err));
	TMT_TRY(tmt_f64_reader_open(&values, runtime, png->tensor, err));
	TMT_TRY(tmt_heat_map_start(map, png->tensor, MAX_SIDE, MAX_SIDE, err));
	for (uint64_t done = 0; done < total; done += TMT_F64_READER_BLOCK) {
		size_t count = tmt_min(total - done, TMT_F64_READER_BLOCK);
		TMT_TRY(tmt_interrupt_check(err));
		TMT_TRY(tmt_f64_reader_read(&values, done, count, err));
		tmt_heat_map_add(map, values.block, count);
	}
	return tmt_heat_map_finish(map, err);
}

/* Where a span of `size` pixels starts, if it is centred on `middle` but kept within `side`. */
static size_t start_around(size_t middle, size_t size, size_t side)
{
	return tmt_min(middle - tmt_min(middle, size / 2), side - size);
}

/* An enlarged cell covers only what is less important. */
static int importance_of(uint8_t shade)
{
	if (shade == TMT_SHADE_DEAD)
		return 1;
	if (shade > TMT_SHADE_DEAD)
		return shade;
	return abs(shade - TMT_SHADE_ZERO) > TMT_LIMIT_LEVEL ? 2 : 0;
}

/* Paints the cells of one shade over at least `side` pixels each way, if that covers little. */
static void enlarge(const struct tmt_heat_map *map, const uint8_t *cells, uint8_t shade,
		    size_t side, struct geometry geometry, uint8_t *pixels)
{
	size_t columns = map->columns.band_count, count = map->rows.band_count * columns, found = 0;
	size_t height = tmt_max(side, geometry.cell_height),
	       width = tmt_max(side, geometry.cell_width);
	for (size_t i = 0; i < count; i++)
		found += cells[i] == shade;
	if (found == 0 || found * height * width > geometry.height * geometry.width / 16)
		return;
	for (size_t i = 0; i < count; i++) {
		if (cells[i] != shade)
			continue;
		size_t top =
			start_around(i / columns * geometry.cell_height + geometry.cell_height / 2,
				     height, geometry.height);
		size_t left =
			start_around(i % columns * geometry.cell_width + geometry.cell_width / 2,
				     width, geometry.width);
		for (size_t y = top; y < top + height; y++)
			TMT_FOR_EACH(pixel, pixels + y * geometry.width + left, width)
				if (importance_of(*pixel) < importance_of(shade))
					*pixel = shade;
	}
}

static int paint(const struct tmt_heat_map *map, struct geometry geometry, uint8_t *pixels,
		 struct tmt_error *err)
{
	size_t rows = map->rows.band_count, columns = map->columns.band_count;
	if (rows == 0 || columns == 0) {
		memset(pixels, TMT_SHADE_EMPTY, geometry.height * geometry.width);
		return 0;
	}
	TMT_AUTOFREE uint8_t *cells = calloc(rows, columns);
	if (!cells)
		return tmt_fail_memory(err);
	for (size_t row = 0; row < rows; row++) {
		uint8_t *line = pixels + row * geometry.cell_height * geometry.width;
		for (size_t column = 0; column < columns; column++) {
			uint8_t shade = cells[row * columns + column] =
				tmt_shade_of_cell(map, row, column);
			memset(line + column * geometry.cell_width, shade, geometry.cell_width);
		}
		for (size_t y = 1; y < geometry.cell_height; y++)
			memcpy(line + y * geometry.width, line, geometry.width);
	}
	enlarge(map, cells, TMT_SHADE_DEAD, LINE_WIDTH, geometry, pixels);
	if (map->rows.lines > rows || map->columns.lines > columns) {
		enlarge(map, cells, TMT_SHADE_ZERO - TMT_TOP_LEVEL, LINE_WIDTH, geometry, pixels);
		enlarge(map, cells, TMT_SHADE_ZERO + TMT_TOP_LEVEL, LINE_WIDTH, geometry, pixels);
	}
	enlarge(map, cells, TMT_SHADE_INFINITE, SPOT_SIDE, geometry, pixels);
	enlarge(map, cells, TMT_SHADE_NAN, SPOT_SIDE, geometry, pixels);
	return 0;
}

/* Frames the `len` bytes that lie behind a chunk's head, and returns where the next one starts. */
static uint8_t *frame_chunk(uint8_t *chunk, const char name[static 4], size_t len)
{
	uint32_t word = htobe32((uint32_t)len);
	memcpy(chunk, &word, 4);
	memcpy(chunk + 4, name, 4);
	word = htobe32((uint32_t)crc32_z(0, chunk + 4, 4 + len));
	memcpy(chunk + 8 + len, &word, 4);
	return chunk + CHUNK_OVERHEAD + len;
}

/* Puts a description of the scale, and the padding, before the last of the chunks that libpng
 * wrote. */
static void complete(const struct tmt_heat_map *map, uint8_t *file, size_t written, size_t size)
{
	uint8_t *at = file + written - CHUNK_OVERHEAD, *end = file + size - CHUNK_OVERHEAD;
	memcpy(end, at, CHUNK_OVERHEAD);
	memset(at, 0, (size_t)(end - at));
	int len = snprintf((char *)at + 8, MAX_DESCRIPTION,
			   "Description%c%" PRIu64 " x %" PRIu64
			   " values; blue -%.3g, white 0, red %.3g, darker beyond; "
			   "green NaN, magenta infinity, yellow dead row or column",
			   '\0', map->rows.lines, map->columns.lines, map->limit, map->limit);
	at = frame_chunk(at, "tEXt", (size_t)len);
	/* The case of the letters says: optional, private, and not to be copied by an editor. */
	frame_chunk(at, "paDD", (size_t)(end - at) - CHUNK_OVERHEAD);
}

static int draw(struct tmt_blocks *blocks, struct tmt_block *block, struct tmt_error *err)
{
	const struct png *png = (struct png *)blocks;
	struct geometry geometry = geometry_of(png->tensor);
	TMT_HEAT_MAP(map);
	TMT_TRY(measure(png, &map, err));
	TMT_AUTOFREE uint8_t *pixels = calloc(geometry.height, geometry.width);
	if (!pixels)
		return tmt_fail_memory(err);
	TMT_TRY(paint(&map, geometry, pixels, err));

	struct tmt_colour palette[TMT_SHADE_COUNT];
	static_assert(sizeof(*palette) == 3, "libpng takes it as its colour map");
	for (size_t shade = 0; shade < TMT_SHADE_COUNT; shade++)
		palette[shade] = tmt_shade_colour((uint8_t)shade);
	png_image image = image_of(geometry);
	png_alloc_size_t written = block->size - OWN_CHUNKS;
	if (!write_to_memory(&image, block->bytes, &written, 0, pixels, 0, palette))
		return tmt_fail(err, EIO, "libpng cannot encode it: %s", image.message);
	complete(&map, block->bytes, written, block->size);
	return 0;
}

static void release(struct tmt_blocks *blocks)
{
	tmt_tensor_unref(((struct png *)blocks)->tensor);
}

int tmt_png_open(struct tmt_runtime *runtime, const struct tmt_tensor *tensor, bool verify,
		 struct tmt_stream **out, struct tmt_error *err)
{
	static const struct tmt_blocks_ops ops = { .fill = draw, .release = release };
	TMT_TRY(tmt_png_check(tensor, err));
	TMT_TRY(tmt_library_load("libpng16.so.16", "png_image_write_to_memory",
				 (void **)&write_to_memory, err));
	struct png *png = calloc(1, sizeof(*png));
	if (!png)
		return tmt_fail_memory(err);
	uint64_t size = tmt_png_size(tensor);
	tmt_blocks_init(&png->blocks, &ops, runtime, size, size, 1);
	png->tensor = tmt_tensor_ref(tensor);
	png->verify = verify;
	*out = &png->blocks.stream;
	return 0;
}
