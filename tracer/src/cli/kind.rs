//! The options that name kinds of finding: `--allow`, and the values of `--fail-on` and `--dump-on`.

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tracer_analysis::findings::{Allowance, Kind, Kinds};

#[derive(Args)]
pub struct Allow {
    /// These findings are intended, anywhere or under this function: list them as notes
    #[arg(long = "allow", value_name = "KIND[:FUNCTION]", value_delimiter = ',')]
    pub allowed: Vec<Allowance>,
}

pub fn parser() -> impl TypedValueParser<Value = Kinds> {
    PossibleValuesParser::new(Kind::ALL.iter().map(|kind| kind.name()).chain([Kinds::ANY]))
        .map(|name| Kind::named(&name).map_or(Kinds::AnyFault, Kinds::One))
}
