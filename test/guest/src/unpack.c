// Replaces a bzImage's xz decompressor, which takes half of an emulated boot, with one for lz4.
//
// The kernel's real-mode code jumps here, to 1 MiB, in 32-bit mode with the boot
// parameters in %esi. The build defines KERNEL, the flat image in lz4's legacy
// format, and ENTRY, the offset of its 64-bit entry point.

#define DESTINATION ((unsigned char *)(32 << 20))

__asm__(
	".section .text.startup, \"ax\"\n"
	".code32\n"
	".globl _start\n"
	"_start:\n"
	"	lgdt gdt\n"
	"	mov $0x20, %eax; mov %eax, %cr4\n"                    // PAE
	"	mov $level4, %eax; mov %eax, %cr3\n"
	"	mov $0xc0000080, %ecx; rdmsr; bts $8, %eax; wrmsr\n"  // long mode
	"	mov %cr0, %eax; bts $31, %eax; mov %eax, %cr0\n"      // paging
	"	ljmp $0x10, $1f\n"
	".code64\n"
	"1:	mov $stack, %esp\n"
	"	mov %esi, %edi\n"
	"	call unpack\n"
	".data\n"
	// The first entry holds the table's own pointer; the selectors are the boot protocol's.
	"gdt:	.word 31; .long gdt; .word 0; .quad 0, 0x00af9a000000ffff, 0x00cf92000000ffff\n"
	"	.balign 4096\n"
	"	.skip 4096\n"
	"stack:\n"
	// An identity map of the first GiB.
	"level4:	.quad level3 + 3; .balign 4096\n"
	"level3:	.quad level2 + 3; .balign 4096\n"
	"level2:	.rept 512; .quad ((. - level2) << 18) + 0x83; .endr\n"
	"packed:	.incbin \"" KERNEL "\"\n"
	"packed_end:\n"
	".text\n");

extern const unsigned char packed[], packed_end[];

// read_length completes a length whose first four bits were in the token.
static unsigned long read_length(const unsigned char **in, unsigned long length) {
	if (length == 15)
		do
			length += **in;
		while (*(*in)++ == 255);
	return length;
}

// copy may write up to seven bytes too many, which the next copy overwrites.
static unsigned char *copy(unsigned char *out, const unsigned char *from, unsigned long length) {
	if (out - from < 8)
		for (unsigned long i = 0; i < length; i++)
			out[i] = from[i];
	else
		for (unsigned long i = 0; i < length; i += 8)
			__builtin_memcpy(out + i, from + i, 8);
	return out + length;
}

void unpack(void *boot_parameters) {
	unsigned char *out = DESTINATION;
	const unsigned char *in = packed + 4; // after the magic number
	while (in < packed_end) {
		unsigned int size;
		__builtin_memcpy(&size, in, 4);
		in += 4;
		for (const unsigned char *end = in + size; in < end;) {
			unsigned char token = *in++;
			unsigned long literals = read_length(&in, token >> 4);
			out = copy(out, in, literals);
			if ((in += literals) == end)
				break;
			unsigned long distance = in[0] | in[1] << 8;
			in += 2;
			out = copy(out, out - distance, read_length(&in, token & 15) + 4);
		}
	}
	((void (*)(void *, void *))(DESTINATION + ENTRY))(0, boot_parameters);
}
