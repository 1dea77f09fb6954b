package checkpoint

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
)

// partsFormat is that of a state which is given as Parts.
const partsFormat = 2

// Parts is a State, cut up by how its members change while only heartbeats arrive. A target that stores them apart
// need not write the list of views every second, nor each shard's heartbeat once for every partition.
type Parts struct {
	// Offset has the members of a JSON object, without its braces. It changes with each heartbeat, and is short.
	Offset []byte
	// Base is a State's JSON without the offset and the sources' progress. Heartbeats leave it as it is.
	Base []byte
	// Progress is that of each source. Partitions that have read the same heartbeats have the same bytes.
	Progress []byte
}

// Line breaks separate the parts, since encoding/json writes none.
const (
	baseStart     = ",\n\"base\":"
	progressStart = ",\n\"progress\":"
)

// joinedParts is what Parts.Join adds to the members of a State.
type joinedParts struct {
	Base     *State `json:"base"`
	Progress map[string]struct {
		Through schema.LSN `json:"through"`
		Beat    int64      `json:"beat"`
		Time    time.Time  `json:"time"`
	} `json:"progress"`
}

// Parts cuts the state up.
func (s *State) Parts() Parts {
	base, sources := *s, make([]Source, 0, len(s.Sources))
	base.Next, base.Last, base.Sources = 0, 0, make(map[string]*Source, len(s.Sources))
	progress := []byte{'{'}
	for i, name := range lists.Keys(s.Sources) {
		sources = append(sources, *s.Sources[name])
		source := &sources[i]
		if i > 0 {
			progress = append(progress, ',')
		}
		progress = source.appendProgress(append(schema.AppendString(progress, name), ':'))
		source.Through, source.Beat, source.Time = 0, 0, time.Time{}
		base.Sources[name] = source
	}
	return Parts{
		Offset: fmt.Appendf(nil, `"format":%d,"next":%d,"last":%d`, partsFormat, s.Next, s.Last),
		Base:   base.JSON(), Progress: append(progress, '}'),
	}
}

// appendProgress does without reflection, since it runs for each shard in each partition every second.
func (s *Source) appendProgress(dst []byte) []byte {
	dst = strconv.AppendUint(append(dst, `{"through":`...), uint64(s.Through), 10)
	dst = strconv.AppendInt(append(dst, `,"beat":`...), s.Beat, 10)
	return append(s.Time.AppendFormat(append(dst, `,"time":"`...), time.RFC3339Nano), `"}`...)
}

// Join gives JSON that Parse reads as the state, and that Cut takes apart again.
func (p Parts) Join() []byte {
	return bytes.Join([][]byte{
		[]byte("{"), p.Offset, []byte(baseStart), p.Base, []byte(progressStart), p.Progress, []byte("}"),
	}, nil)
}

// Cut reverses Join. It gives false for a state that was not made of Parts.
func Cut(joined []byte) (p Parts, ok bool) {
	offset, rest, hasBase := bytes.Cut(joined, []byte(baseStart))
	base, progress, hasProgress := bytes.Cut(rest, []byte(progressStart))
	offset, opens := bytes.CutPrefix(offset, []byte("{"))
	progress, closes := bytes.CutSuffix(progress, []byte("}"))
	return Parts{offset, base, progress}, hasBase && hasProgress && opens && closes
}

var errPartsDiffer = errors.New("a checkpoint's parts do not belong together: empty the target's table checkpoints, " +
	"and the pipeline fills the target again")

// state puts the parts together, with the offset that was read beside them.
func (parts joinedParts) state(offset *State) (*State, error) {
	state := parts.Base
	if state == nil || state.Format != format || len(state.Sources) != len(parts.Progress) {
		return nil, errPartsDiffer
	}
	state.Next, state.Last = offset.Next, offset.Last
	for name, progress := range parts.Progress {
		source := state.Sources[name]
		if source == nil {
			return nil, errPartsDiffer
		}
		source.Through, source.Beat, source.Time = progress.Through, progress.Beat, progress.Time
	}
	return state, nil
}
