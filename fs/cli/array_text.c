#include "cli/array_text.h"

#include "stream/numeric/floats.h"

#include <math.h>
#include <stdio.h>

/* Holds any one number, padded. */
enum { WORD_SIZE = 64 };

/* How all the numbers of an array, or all their imaginary parts, are written so that they align. */
struct column {
	unsigned bits;	   /* of the float type whose digits are shown */
	bool is_imaginary; /* then it always has a sign */
	bool is_scientific;
	int left, decimals, exponent_digits;
};

struct printer {
	const struct array *array;
	const struct tmt_element *next;
	enum { BOOLEAN, INTEGER, REAL, COMPLEX } kind;
	struct column real, imaginary;
	struct tmt_buffer *out;
	size_t width, line_start;
};

static double rounded_to(double value, unsigned bits)
{
	if (bits == 16)
		return tmt_float_of_f16(tmt_f16_of_float((float)value));
	return bits == 32 ? (float)value : value;
}

static int exponent_in(const char *text)
{
	return (int)strtol(strchr(text, 'e') + 1, NULL, 10);
}

/* Writes the fewest digits that identify a finite value in its type, as "%e" does, and returns how
 * many follow the point. */
static int write_shortest(char text[static WORD_SIZE], double value, unsigned bits)
{
	assert(text);
	int digits = 0;
	for (; digits < 17; digits++) {
		snprintf(text, WORD_SIZE, "%#.*e", digits, value);
		double nearest = strtod(text, NULL);
		if (rounded_to(nearest, bits) == value)
			break;
		/* Above a power of two the floats are further apart, so the next decimal may do. */
		snprintf(text, WORD_SIZE, "%#.*e", digits,
			 nearest + copysign(pow(10, exponent_in(text) - digits), value));
		if (rounded_to(strtod(text, NULL), bits) == value)
			break;
	}
	return digits;
}

/* Writes a finite value without padding, and returns how many digits it needs behind the point.
 * In scientific notation it gets `least` of them anyway. */
static int write_float(char text[static WORD_SIZE], double value, const struct column *column,
		       int precision, int least)
{
	int digits = write_shortest(text, value, column->bits);
	if (!column->is_scientific)
		digits = digits > exponent_in(text) ? digits - exponent_in(text) : 0;
	if (digits <= precision && digits >= least)
		value = strtod(text, NULL);
	digits = digits > precision ? precision : digits < least ? least : digits;
	const char *sign = signbit(value) ? "-" : column->is_imaginary ? "+" : "";
	if (column->is_scientific)
		snprintf(text, WORD_SIZE, "%s%#.*e", sign, digits, fabs(value));
	else
		snprintf(text, WORD_SIZE, "%s%#.*f", sign, digits, fabs(value));
	const char *point = strchr(text, '.');
	while (digits > 0 && point[digits] == '0')
		digits--;
	return digits;
}

static const char *name_of_special(double value, const struct column *column)
{
	if (isnan(value))
		return column->is_imaginary ? "+nan" : "nan";
	return value < 0 ? "-inf" : column->is_imaginary ? "+inf" : "inf";
}

static double part_for(const struct column *column, const struct tmt_element *element)
{
	return column->is_imaginary ? element->rest : element->value;
}

/* The width from the point on. */
static int right_width(const struct column *column)
{
	return 1 + column->decimals + (column->is_scientific ? 2 + column->exponent_digits : 0);
}

static void raise_to(int *most, int value)
{
	*most = value > *most ? value : *most;
}

static void measure_floats(struct column *column, const struct tmt_element *elements, size_t count,
			   int precision)
{
	unsigned bits = column->bits;
	double least = INFINITY, greatest = 0;
	TMT_FOR_EACH(element, elements, count) {
		double size = fabs(part_for(column, element));
		if (isfinite(size) && size > 0) {
			least = fmin(least, size);
			greatest = fmax(greatest, size);
		}
	}
	column->is_scientific = greatest >= (bits == 16 ? 1e3 :
					     bits == 32 ? 1e6 :
							  1e8) ||
				least < rounded_to(1e-4, bits) ||
				rounded_to(greatest / least, bits) > 1000;
	int special_width = 0;
	TMT_FOR_EACH(element, elements, count) {
		char text[WORD_SIZE];
		double value = part_for(column, element);
		if (!isfinite(value)) {
			raise_to(&special_width, (int)strlen(name_of_special(value, column)));
			continue;
		}
		raise_to(&column->decimals, write_float(text, value, column, precision, 0));
		raise_to(&column->left, (int)strcspn(text, "."));
		if (column->is_scientific)
			raise_to(&column->exponent_digits, (int)strlen(strchr(text, 'e')) - 2);
	}
	raise_to(&column->left, special_width - right_width(column));
}

/* `suffix` goes before the padding on the right. */
static void add_float(struct tmt_buffer *out, double value, const struct column *column,
		      const char *suffix)
{
	char text[WORD_SIZE];
	if (!isfinite(value)) {
		tmt_buffer_printf(out, "%*s%s", column->left + right_width(column),
				  name_of_special(value, column), suffix);
		return;
	}
	int digits = write_float(text, value, column, column->decimals,
				 column->is_scientific ? column->decimals : 0);
	int left = (int)strcspn(text, ".");
	tmt_buffer_printf(out, "%*s", column->left - left, "");
	if (column->is_scientific)
		tmt_buffer_printf(out, "%.*s%+0*d%s", (int)strcspn(text, "e") + 1, text,
				  column->exponent_digits + 1, exponent_in(text), suffix);
	else
		tmt_buffer_printf(out, "%.*s%s%*s", left + 1 + digits, text, suffix,
				  column->decimals - digits, "");
}

static int write_integer(char text[static WORD_SIZE], const struct tmt_element *element)
{
	/* In halves, since the double may have been rounded up to 2^64. */
	double size = fabs(element->value), high = floor(size * 0x1p-32);
	double rest = element->value < 0 ? -element->rest : element->rest;
	uint64_t whole =
		((uint64_t)high << 32) + (uint64_t)(size - high * 0x1p32) + (uint64_t)(int64_t)rest;
	return snprintf(text, WORD_SIZE, "%s%" PRIu64, element->value < 0 ? "-" : "", whole);
}

static void add_element(const struct printer *printer, const struct tmt_element *element,
			struct tmt_buffer *out)
{
	char text[WORD_SIZE];
	if (printer->kind == BOOLEAN) {
		tmt_buffer_printf(out, "%*s", printer->array->rank ? 5 : 0,
				  element->value != 0 ? "True" : "False");
	} else if (printer->kind == INTEGER) {
		write_integer(text, element);
		tmt_buffer_printf(out, "%*s", printer->real.left, text);
	} else {
		add_float(out, element->value, &printer->real, "");
		if (printer->kind == COMPLEX)
			add_float(out, element->rest, &printer->imaginary, "j");
	}
}

static void start_line(struct printer *printer, size_t blank_lines, size_t indent)
{
	struct tmt_buffer *out = printer->out;
	while (out->len > printer->line_start && out->bytes[out->len - 1] == ' ')
		out->len--;
	for (size_t i = 0; i <= blank_lines; i++)
		tmt_buffer_add_byte(out, '\n');
	printer->line_start = out->len;
	tmt_buffer_printf(out, "%*s", (int)indent, "");
}

/* Adds a member of the last axis. Each line keeps room for all the closing brackets. */
static void add_word(struct printer *printer, bool is_first, bool is_gap)
{
	TMT_BUFFER(word);
	size_t rank = printer->array->rank;
	if (is_gap)
		tmt_buffer_add_string(&word, "...");
	else
		add_element(printer, printer->next++, &word);
	if (!is_first &&
	    printer->out->len - printer->line_start + 1 + word.len + rank > printer->width)
		start_line(printer, 0, rank);
	else if (!is_first)
		tmt_buffer_add_byte(printer->out, ' ');
	tmt_buffer_add_span(printer->out, tmt_buffer_span(&word));
	printer->out->failed |= word.failed;
}

static bool has_gap(const struct array *array, size_t axis)
{
	return array->is_summary && array->shape[axis] > 2 * (uint64_t)TMT_EDGE_ITEMS;
}

static void add_axis(struct printer *printer, size_t axis)
{
	const struct array *array = printer->array;
	size_t members = has_gap(array, axis) ? 2 * TMT_EDGE_ITEMS + 1 : array->shape[axis];
	tmt_buffer_add_byte(printer->out, '[');
	for (size_t i = 0; i < members; i++) {
		bool is_gap = has_gap(array, axis) && i == TMT_EDGE_ITEMS;
		if (axis + 1 == array->rank) {
			add_word(printer, i == 0, is_gap);
			continue;
		}
		if (i > 0)
			start_line(printer, array->rank - axis - 2, axis + 1);
		if (is_gap)
			tmt_buffer_add_string(printer->out, "...");
		else
			add_axis(printer, axis + 1);
	}
	tmt_buffer_add_byte(printer->out, ']');
}

static void measure(struct printer *printer, size_t count, int precision)
{
	const struct tmt_dtype *dtype = printer->array->dtype;
	const struct tmt_element *elements = printer->array->elements;
	char text[WORD_SIZE];
	if (tmt_dtype_is(dtype, "bool")) {
		printer->kind = BOOLEAN;
	} else if (dtype->name[0] == 'i' || dtype->name[0] == 'u') {
		printer->kind = INTEGER;
		TMT_FOR_EACH(element, elements, count)
			raise_to(&printer->real.left, write_integer(text, element));
	} else {
		bool is_complex = dtype->name[0] == 'c';
		printer->kind = is_complex ? COMPLEX : REAL;
		/* A type that NumPy lacks is printed as the f32 that holds it. */
		printer->real.bits = dtype->numpy ? dtype->bits >> is_complex : 32;
		printer->imaginary = (struct column){ printer->real.bits, .is_imaginary = true };
		measure_floats(&printer->real, elements, count, precision);
		if (is_complex)
			measure_floats(&printer->imaginary, elements, count, precision);
	}
}

void array_add_text(struct tmt_buffer *out, const struct array *array, size_t width, int precision)
{
	struct printer printer = { array, array->elements, .out = out, .width = width,
				   .line_start = out->len };
	size_t count = 1;
	for (size_t axis = 0; axis < array->rank; axis++)
		count *= has_gap(array, axis) ? 2 * (uint64_t)TMT_EDGE_ITEMS : array->shape[axis];
	measure(&printer, count, precision);
	if (count == 0)
		tmt_buffer_add_string(out, "[]");
	else if (array->rank == 0)
		add_element(&printer, array->elements, out);
	else
		add_axis(&printer, 0);
	tmt_buffer_add_byte(out, '\n');
}
