package placement

import "encoding/json"

// plainRouting is a Routing without its UnmarshalJSON.
type plainRouting Routing

type body struct {
	plainRouting
	Grouped *plainRouting `json:"grouped,omitempty"`
}

// Body returns what GET /v1/placement encodes. follower is set for a caller that has asked for a later epoch.
//
// A router that predates groups ignores them, and must never name a wrong shard for that. With no move open it
// either cannot compile the placement, or places only the directory's keys, and those rightly. But it would miss the
// cutovers of a move, and a follower keeps its last placement when it cannot compile the next. So in these two cases
// the routing is nested under "grouped", in one that compiles and places no key.
func (r Routing) Body(follower bool) any {
	if !r.hasGroups() || r.Move == nil && !follower {
		return r
	}
	return body{plainRouting{Pipeline: r.Pipeline, Epoch: r.Epoch, Shards: r.Shards}, (*plainRouting)(&r)}
}

// UnmarshalJSON reads either form of Body.
func (r *Routing) UnmarshalJSON(data []byte) error {
	var decoded body
	if err := json.Unmarshal(data, &decoded); err != nil {
		return err
	}
	if decoded.Grouped != nil {
		decoded.plainRouting = *decoded.Grouped
	}
	*r = Routing(decoded.plainRouting)
	return nil
}
