//! Selector expressions: what is true, what fails, and what cannot be told.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::fixtures::{FITS, UNFIT, UNKNOWN, claim, judge, selectors, slice};

/// `A` and `C` stand for the attributes and the capacity in the driver's domain.
fn evaluate(expression: &str) -> String {
    let expression = expression
        .replace("A.", "device.attributes['gpu.example.com'].")
        .replace("C.", "device.capacity['gpu.example.com'].");
    let device = json!({
        "name": "gpu",
        "attributes": {
            "model": {"string": "Tesla-T4"},
            "cores": {"int": 40},
            "ecc": {"bool": true},
            "driver": {"version": "1.2.3-rc.1+x"},
            "pci.example.com/root": {"string": "pci0"},
        },
        "capacity": {"memory": {"value": "16Gi"}},
    });
    let claim = claim("c", json!({"selectors": selectors(&expression)}));
    judge(36, &[slice("s", json!({"devices": [device]})), claim])
}

#[test]
fn true_expressions_select_and_their_negations_do_not() {
    for expression in [
        "device.driver == \"gpu.example.com\" && A.ecc // a comment\n",
        "A.cores > 39.5 && A.cores == 40.0 && A.cores != '40' && 1e2 == 100.0 && 0x10 == 16",
        "1 + 2 * 3 - -4 == 11 && 7 / 2 == 3 && -7 % 2 == -1 && .5 < 1",
        "device.attributes['pci.example.com'].root == 'pci0'",
        "size(device.attributes['other']) == 0 && !('other' in device.attributes)",
        "has(A.model) && !has(A.absent) && 'memory' in device.capacity[device.driver]",
        "C.memory == quantity('16384Mi') && C.memory.compareTo(quantity('17G')) == 1",
        "C.memory.sub(quantity('1Gi')).add(1).isGreaterThan(quantity('15Gi'))",
        "quantity('2k').asInteger() == 2000 && !quantity('1.5').isInteger() && !isQuantity('1GB')",
        "A.driver.isLessThan(semver('1.2.3')) && A.driver == semver('1.2.3-rc.1')",
        "A.driver.minor() == 2 && !isSemver('1.2')",
        "cel.bind(x, A.cores, cel.bind(x, x + 1, x == 41) && x == 40)",
        "cel.bind(unused, A.absent, true)",
        "A.?absent.orValue(1) == 1 && A.?cores.value() == 40 && !A.?absent.deeper.hasValue()",
        "A.?absent.or(optional.of(2)).optMap(n, n * 2) == optional.of(4)",
        "[1][?3] == optional.none() && {'a': [1, 2,]}.a[1] == 2",
        "(A.absent || true) && !(A.absent && false) && (A.ecc ? true : A.absent)",
        "A.model.lowerAscii().startsWith('tesla') && A.model.split('-') == ['Tesla', 'T4']",
        "'héllo'.substring(1, 3) == '\\u00e9l' && 'héllo'.indexOf('l') == 2 && 'é'.size() == 1",
        "' a '.trim().replace('a', 'bb').charAt(1) == 'b' && 'ab'.split('').join('-') == 'a-b'",
        r"A.model.matches(r'(?i)^tesla-\w\d$') && A.model.find('[[:digit:]]+') == '4'",
        "int('7') == 7 && string(7) == '''7''' && double(1) == 1.0 && bool('true')",
        "[1, 2].all(n, n > 0) && [0, 1].exists(n, 1 / n == 1) && [1, 2].exists_one(n, n > 1)",
        "[1, 2, 3].filter(n, n > 1).map(n, n > 2, n * 2) == [6]",
        "{'a': 1}.all(k, v, k == 'a' && v == 1) && [5].transformList(i, v, i + v) == [5]",
        "[1, 3].sum() == 4 && [1, 3].max() == 3 && [1, 3].isSorted() && [1, 3].indexOf(3) == 1",
        "sets.contains([1, 2], [2]) && !sets.equivalent([1, 2], [2]) && 2 in [1] + [2]",
    ] {
        assert_eq!(evaluate(expression), FITS, "{expression}");
        assert_eq!(evaluate(&format!("!({expression})")), UNFIT, "{expression}");
    }
}

#[test]
fn errors_abort_the_attempt() {
    for (expression, error) in [
        ("A.absent == 1", "no such key: absent"),
        ("A.absent || false", "no such key: absent"),
        ("A.model > 1", "no such overload"),
        ("A.driver == '1.2.3'", "no such overload"),
        ("A.cores / 0 == 1", "division by zero"),
        ("9223372036854775807 + A.cores > 0", "integer overflow"),
        ("A.model.substring(99) == ''", "index out of range: 99"),
        ("A.cores", "CEL result could not be converted to bool"),
    ] {
        let expected = format!("claim ns/c: selector #0: CEL runtime error: {error}");
        assert_eq!(evaluate(expression), expected);
    }
}

#[test]
fn what_is_not_implemented_is_unknown() {
    for expression in [
        "true || isIP(A.model)",
        "url('https://example.com').getHost() == ''",
        "1u == 1u",
        "b'a' == b'a'",
        "type(1) == int",
        "{1: 2}[1] == 2",
        "semver('1.2', true).major() == 1",
        "quantity('1n') == quantity('2n')",
        r"'a'.matches(r'\Qa\E') || true",
        "'a'.matches('[a&&b]')",
        "'a'.matches('[[a]]')",
        "isQuantity('0e32767')",
        "1 +",
        "",
    ] {
        assert_eq!(evaluate(expression), UNKNOWN, "{expression}");
    }
}

#[test]
fn an_expression_may_have_ten_kibibytes() {
    assert_eq!(evaluate(&format!("{:10240}", "true")), FITS);
    assert!(evaluate(&format!("{:10241}", "true")).contains("CEL compile error"));
    assert_eq!(evaluate(&format!("{}true", "false||".repeat(1400))), FITS);
}

#[test]
fn cost_and_depth_are_bounded() {
    let nest = |open: &str, core: &str, close: &str, times| {
        format!("{}{core}{}", open.repeat(times), close.repeat(times))
    };
    let grow = |seed: &str, step: &str| {
        let rounds = nest(&format!("cel.bind(x, {step}, "), "x == x", ")", 50);
        format!("cel.bind(x, {seed}, {rounds})")
    };
    for expression in [
        nest("[0,1,2,3,4,5,6,7,8,9].all(n, ", "true", ")", 12),
        grow("'ab'", "x + x"),
        grow("[1]", "x + x"),
        grow("[1]", "[x, x]"),
        grow("[1]", "[[[x]]]"),
        grow("'ab'", "x.replace('', x)"),
        grow("'abc'", "x.split('').join(x)"),
        "'a'.matches('((a{999}){999}){999}')".to_owned(),
        nest("(", "true", ")", 5000),
        nest("[", "", "]", 5000),
        nest("!", "true", "", 10_000),
        nest("", "1", "+1", 5000),
        nest("", "device", ".a", 5000),
        nest("false?true:", "true", "", 900),
        nest("(", "1", &format!("){}", "+1".repeat(30)), 30),
    ] {
        assert_eq!(evaluate(&expression), UNKNOWN, "{expression:.60}");
    }
    assert_eq!(evaluate(&nest("(", "true", ")", 60)), FITS);
}

const PIECES: &str = r"( ) [ ] { } , . ? : ! - + / == < in || ' '' 'é' r'\' \ 0x 1 1.e -1 é x true
    A.model C.memory A.driver has( cel.bind(x, .all(x, .map(x, .substring( .charAt( .matches(";

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_text_panics(
        pieces in prop::collection::vec(
            prop::sample::select(PIECES.split_whitespace().collect::<Vec<_>>()),
            1..8,
        ),
    ) {
        evaluate(&pieces.concat());
    }
}
