package iso

import (
	"encoding/binary"
	"slices"
)

const (
	selfIdentifier   = "\x00"
	parentIdentifier = "\x01"

	// Every date is the start of the year 2000, UTC.
	recordDate     = "\x64\x01\x01\x00\x00\x00\x00"
	descriptorDate = "2000010100000000\x00"

	flagDirectory = 2
	// maxInlineName leaves room in a record of 255 bytes for an 8.3 name and the other entries.
	maxInlineName = 150
	maxNamePart   = 250
)

// record returns a directory record (ECMA-119, 9.1).
func record(e *entry, identifier string, systemUse []byte) []byte {
	place, flags := e.extent, byte(0)
	if e.mode.IsDir() {
		place, flags = e.listing, flagDirectory
	}
	r := both32(both32([]byte{0, 0}, place.sector), place.length)
	r = append(append(r, recordDate...), flags, 0, 0)
	r = append(both16(r, 1), byte(len(identifier)))
	r = padEven(append(r, identifier...))
	r = padEven(append(r, systemUse...))
	r[0] = byte(len(r))
	return r
}

// rockRidge returns a record's system use entries. A long name goes to overflow, which starts at overflowSector.
func rockRidge(e *entry, identifier string, inRoot bool, overflowSector uint32, overflow *sectorWriter) []byte {
	mode, links := uint32(e.mode.Perm())|0o100000, uint32(1)
	if e.mode.IsDir() {
		mode, links = uint32(e.mode.Perm())|0o040000, 2
	}
	attributes := systemUseEntry("PX", both32(both32(both32(both32(nil, mode), links), 0), 0))
	if inRoot && identifier == selfIdentifier {
		// The first record of the root announces the extension.
		const id, description, source = "RRIP_1991A", "ROCK RIDGE INTERCHANGE PROTOCOL", "IEEE P1282"
		reference := append([]byte{byte(len(id)), byte(len(description)), byte(len(source)), 1}, id+description+source...)
		return slices.Concat(systemUseEntry("SP", []byte{0xbe, 0xef, 0}), attributes, systemUseEntry("ER", reference))
	}
	if identifier == selfIdentifier || identifier == parentIdentifier {
		return attributes
	}
	var name []byte
	rest := e.name
	for ; len(rest) > maxNamePart; rest = rest[maxNamePart:] {
		name = append(name, systemUseEntry("NM", []byte("\x01"+rest[:maxNamePart]))...) // flagged as continued
	}
	name = append(name, systemUseEntry("NM", []byte("\x00"+rest))...)
	if len(e.name) > maxInlineName {
		at := uint32(overflow.add(name))
		name = systemUseEntry("CE", both32(both32(both32(nil, overflowSector+at/sectorSize), at%sectorSize), uint32(len(name))))
	}
	return append(attributes, name...)
}

func systemUseEntry(signature string, data []byte) []byte {
	return append([]byte{signature[0], signature[1], byte(4 + len(data)), 1}, data...)
}

// sectorWriter collects records, none of which may cross into another sector.
type sectorWriter []byte

// add appends a record and returns its offset.
func (w *sectorWriter) add(record []byte) int {
	if len(*w)%sectorSize+len(record) > sectorSize {
		w.endSector()
	}
	*w = append(*w, record...)
	return len(*w) - len(record)
}

func (w *sectorWriter) endSector() { *w = append(*w, make([]byte, -len(*w)&(sectorSize-1))...) }

func padEven(data []byte) []byte { return append(data, make([]byte, len(data)%2)...) }

// both32 and both16 append a number in both byte orders.
func both32(data []byte, n uint32) []byte {
	return binary.BigEndian.AppendUint32(binary.LittleEndian.AppendUint32(data, n), n)
}

func both16(data []byte, n uint16) []byte {
	return binary.BigEndian.AppendUint16(binary.LittleEndian.AppendUint16(data, n), n)
}
