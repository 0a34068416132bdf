package lower

func samplingOperators() []Operator  { return nil }
func attentionOperators() []Operator { return nil }
func quantizeOperators() []Operator  { return nil }
func signalOperators() []Operator    { return nil }
func controlOperators() []Operator   { return nil }
func sequenceOperators() []Operator  { return nil }
func selectionOperators() []Operator { return nil }
func graphcoreOperators() []Operator { return nil }
