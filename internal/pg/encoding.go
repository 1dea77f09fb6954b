package pg

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// Encoding is the name of a database's encoding, or empty for UTF-8.
//
// Another encoding can have characters that Unicode lacks, such as 0x81 in WIN1252. Postgres stores them, but fails any
// statement or stream that would send one to a UTF-8 client. So rows leave such a database as its own bytes, and a
// Decoder gives each byte of such a character a substitute. This file has the SQL for both directions.
type Encoding string

// UntranslatableCharacter is the SQLSTATE for a character that the other encoding lacks.
const UntranslatableCharacter = "22P05"

// The substitute of a byte is substitutes plus the byte. These code points are for private use, and Postgres converts
// no character to one, so text with a substitute differs from all other text of its database.
const substitutes = 0xF0000

// EncodingNamed takes a value of the setting server_encoding.
func EncodingNamed(name string) Encoding {
	if name == "UTF8" {
		return ""
	}
	return Encoding(name)
}

// IsUTF8 tells whether text needs no conversion.
func (e Encoding) IsUTF8() bool { return e == "" }

func isSubstitute(r rune) bool { return r >= substitutes+0x80 && r <= substitutes+0xFF }

// HasSubstitute tells whether some text has a code point that stands for a byte.
func HasSubstitute(text string) bool { return strings.ContainsFunc(text, isSubstitute) }

// WithoutSubstitutes makes a message fit to be stored in the database whose text it quotes.
func WithoutSubstitutes(message string) string {
	return strings.Map(func(r rune) rune {
		if isSubstitute(r) {
			return '?'
		}
		return r
	}, message)
}

// BytesSQL is an expression's value as Postgres prints it, in the database's encoding and as a bytea.
func BytesSQL(value string) string {
	return fmt.Sprintf("convert_to(CASE num_nulls(%s) WHEN 0 THEN format('%%s', %[1]s) END, 'SQL_ASCII')", value)
}

// Escape prepares text for a parameter that the statement reads through UnescapeSQL. It writes substitutes in bytea's
// escape format, and leaves the other characters for the server to convert.
func (e Encoding) Escape(text string) string {
	if e.IsUTF8() {
		return text
	}
	var escaped strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == '\\':
			escaped.WriteString(`\\`)
		case isSubstitute(r):
			fmt.Fprintf(&escaped, `\%o`, r-substitutes)
		default:
			escaped.WriteString(text[:size])
		}
		text = text[size:]
	}
	return escaped.String()
}

// UnescapeSQL undoes Escape on an expression of type text, and puts back the bytes that substitutes stand for.
func (e Encoding) UnescapeSQL(text string) string {
	if e.IsUTF8() {
		return text
	}
	// A name that is not cast from text would give the result the collation "C", which rules out a column's index.
	return "convert_from(" + text + "::bytea, current_setting('server_encoding')::name)"
}

// DecodeBlock is a PL/pgSQL block that does what a Decoder does. It sets one variable, a bytea, to the UTF-8 for
// another, a text. In UTF-8, a substitute is F3 B0, and then the byte's upper two bits and its lower six.
func DecodeBlock(decoded, text string) string {
	return fmt.Sprintf(`DECLARE
    letter text;
    code bytea;
BEGIN
    %[1]s := convert_to(%[2]s, 'UTF8');
EXCEPTION WHEN untranslatable_character THEN
    %[1]s := '';
    FOREACH letter IN ARRAY string_to_array(%[2]s, NULL) LOOP
        BEGIN
            %[1]s := %[1]s || convert_to(letter, 'UTF8');
        EXCEPTION WHEN untranslatable_character THEN
            code := convert_to(letter, 'SQL_ASCII');
            FOR i IN 0 .. length(code) - 1 LOOP
                %[1]s := %[1]s || decode(
                    'f3b0' || to_hex(128 + get_byte(code, i) / 64) || to_hex(128 + get_byte(code, i) %% 64), 'hex');
            END LOOP;
        END;
    END LOOP;
END;
`, decoded, text)
}
