//! Einstein summation, as a chain of matrix products.

use super::fits;
use crate::error::Result;
use crate::graph::Value;
use crate::sorting;

/// An axis's name. The axes under an ellipsis come first, and are counted from its end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Ellipsis(isize),
    Letter(char),
}

struct Term {
    value: Value,
    labels: Vec<Label>,
}

pub(crate) fn einsum(equation: &str, operands: &[Value]) -> Result<Value> {
    let equation = equation.replace(' ', "");
    let (inputs, output) = equation.split_once("->").map_or((&equation[..], None), |(from, to)| (from, Some(to)));
    fits!(inputs.split(',').count() == operands.len(), "'{equation}' does not have {} operands", operands.len());
    let mut terms = Vec::new();
    for (text, operand) in inputs.split(',').zip(operands) {
        let letters = text.chars().filter(char::is_ascii_alphabetic).count();
        let labels = parse_labels(text, operand.rank().saturating_sub(letters))?;
        fits!(labels.len() == operand.rank(), "'{text}' does not name the axes of {operand}");
        terms.push(Term { value: operand.widened()?, labels });
    }

    let mut all: Vec<Label> = terms.iter().flat_map(|term| term.labels.clone()).collect();
    sorting::sort(&mut all);
    let mut distinct = all.clone();
    distinct.dedup();
    let is_ellipsis = |label: &Label| matches!(label, Label::Ellipsis(_));
    let result = match output {
        Some(text) => parse_labels(text, distinct.iter().filter(|label| is_ellipsis(label)).count())?,
        None => {
            let appears_once = |label: &Label| all.iter().filter(|other| *other == label).count() == 1;
            distinct.into_iter().filter(|label| is_ellipsis(label) || appears_once(label)).collect()
        }
    };

    let mut terms = terms.into_iter().map(Term::without_repeats).collect::<Result<Vec<_>>>()?;
    let mut total = terms.remove(0);
    while !terms.is_empty() {
        let next = terms.remove(0);
        let needed: Vec<Label> = terms.iter().flat_map(|term| &term.labels).chain(&result).copied().collect();
        total = total.contract(next, &needed)?;
    }
    total.summed_except(&result)?.arranged(&result)?.cast(operands[0].dtype)
}

fn parse_labels(text: &str, ellipsis_axes: usize) -> Result<Vec<Label>> {
    let (head, tail, count) = text.split_once("...").map_or((text, "", 0), |(head, tail)| (head, tail, ellipsis_axes));
    fits!(head.chars().chain(tail.chars()).all(|letter| letter.is_ascii_alphabetic()), "'{text}' is not a subscript");
    let ellipsis = (-(count as isize)..0).map(Label::Ellipsis);
    Ok(head.chars().map(Label::Letter).chain(ellipsis).chain(tail.chars().map(Label::Letter)).collect())
}

impl Term {
    fn axis(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    fn lengths(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|&label| self.axis(label)).map(|axis| self.value.shape()[axis]).collect()
    }

    fn arranged(&self, labels: &[Label]) -> Result<Value> {
        let order: Vec<usize> = labels.iter().filter_map(|&label| self.axis(label)).collect();
        fits!(order.len() == labels.len(), "the result of an Einstein sum names an axis that no operand has");
        self.value.permute(&order)
    }

    fn without_repeats(mut self) -> Result<Self> {
        for axis in (0..self.labels.len()).rev() {
            if let Some(first) = self.axis(self.labels[axis]).filter(|&first| first < axis) {
                self.value = self.value.diagonal(first, axis)?;
                self.labels.remove(axis);
            }
        }
        Ok(self)
    }

    fn summed_except(mut self, kept: &[Label]) -> Result<Self> {
        let axes: Vec<usize> = (0..self.labels.len()).filter(|&axis| !kept.contains(&self.labels[axis])).collect();
        self.labels.retain(|label| kept.contains(label));
        Ok(Self { value: self.value.sum(&axes)?.squeeze(&axes)?, labels: self.labels })
    }

    /// Multiplies two terms, summing over the labels that are not `needed` later.
    fn contract(self, right: Self, needed: &[Label]) -> Result<Self> {
        let left = self.summed_except(&[needed, &right.labels].concat())?;
        let right = right.summed_except(&[needed, &left.labels].concat())?;
        let (shared, rows): (Vec<Label>, Vec<Label>) =
            left.labels.iter().partition(|label| right.labels.contains(label));
        let (batch, depth): (Vec<Label>, Vec<Label>) = shared.iter().partition(|label| needed.contains(label));
        let columns: Vec<Label> = right.labels.iter().copied().filter(|label| !shared.contains(label)).collect();

        let depths = super::broadcast_shapes(&left.lengths(&depth), &right.lengths(&depth))?;
        let matrices = |term: &Self, free: &[Label]| {
            let (batches, frees) = (term.lengths(&batch), term.lengths(free));
            let spread = term.arranged(&[&batch, free, &depth].concat())?;
            let spread = spread.broadcast_to(&[&batches[..], &frees, &depths].concat())?;
            spread.reshape(&[&batches[..], &[frees.iter().product(), depths.iter().product()]].concat())
        };
        let product = matrices(&left, &rows)?.matmul(&matrices(&right, &columns)?.transposed()?)?;
        let shape = [&product.shape()[..batch.len()], &left.lengths(&rows), &right.lengths(&columns)].concat();
        Ok(Self { value: product.reshape(&shape)?, labels: [batch, rows, columns].concat() })
    }
}
