package model

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// allocate returns zeroed memory outside Go's heap. The collector lets garbage
// grow as large as the heap, so weights kept there would double the peak.
func allocate(size int) ([]byte, error) {
	block, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err == nil {
		preferHugePages(block)
	}
	return block, err
}

func release(block []byte) error { return unix.Munmap(block) }

// preferHugePages spares a large block most of the faults of its first use.
func preferHugePages(block []byte) {
	if len(block) >= 2*hugePage {
		toPage := -uintptr(unsafe.Pointer(&block[0])) % uintptr(os.Getpagesize())
		_ = unix.Madvise(block[toPage:], unix.MADV_HUGEPAGE) // only advice
	}
}
