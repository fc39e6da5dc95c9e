/** A logger that says nothing. */
export const QUIET = { debug() {}, info() {}, warn() {}, error() {} };
