package schema

const (
	keySeparator = ':'
	keyEscape    = '\\'
)

// JoinKey appends the parts with ':' between them. Different lists of the same length never join alike.
func JoinKey[T ~string | ~[]byte](dst []byte, parts ...T) []byte {
	for n, part := range parts {
		if n > 0 {
			dst = append(dst, keySeparator)
		}
		dst = appendKeyPart(dst, part)
	}
	return dst
}

func appendKeyPart[T ~string | ~[]byte](dst []byte, part T) []byte {
	start := 0
	for i := range len(part) {
		if part[i] == keySeparator || part[i] == keyEscape {
			dst = append(append(dst, part[start:i]...), keyEscape)
			start = i
		}
	}
	return append(dst, part[start:]...)
}

// SplitKey undoes JoinKey.
func SplitKey(key string) []string {
	var parts []string
	var part []byte
	for i := 0; i < len(key); i++ {
		switch {
		case key[i] == keySeparator:
			parts, part = append(parts, string(part)), part[:0]
			continue
		case key[i] == keyEscape && i+1 < len(key):
			i++
		}
		part = append(part, key[i])
	}
	return append(parts, string(part))
}
