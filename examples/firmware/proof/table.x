/* The image never runs. It holds the table, and whatever can be reached from that. */
ENTRY(table);

SECTIONS {
  /* Away from zero, where the debug information of discarded code points. */
  . = 0x10000000;
  .entry_points : { table = .; KEEP(*(.entry_points)) }
  .text : { *(.text .text.*) }
  .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }
  .data : { *(.data .data.* .sdata .sdata.*) }
  .bss : { *(.bss .bss.* .sbss .sbss.*) }
  .rows : { KEEP(*(.rows)) }
  /DISCARD/ : { *(.eh_frame) }
}
