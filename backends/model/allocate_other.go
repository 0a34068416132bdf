//go:build !linux

package model

import "github.com/passmgr/passmgr/core/tensor"

func allocate(size int) ([]byte, error) { return tensor.New(tensor.U8, size).Bytes, nil }

func release([]byte) error { return nil }

func preferHugePages([]byte) {}
