import type { VNode } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';

interface FieldProps {
  label: string;
  name: string;
  /** The input is set to this text at first, and again whenever this text changes. */
  given?: string;
  placeholder?: string;
  list?: string;
  required?: boolean;
  readOnly?: boolean;
  onKeyDown?(event: KeyboardEvent): void;
}

export function Field({ label, given, ...attributes }: FieldProps): VNode {
  const input = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => {
    (input.current as HTMLInputElement).value = given ?? '';
  }, [given]);
  return (
    <label>
      {label}
      <input
        type="text"
        ref={input}
        autocomplete="off"
        autocapitalize="off"
        spellcheck={false}
        {...attributes}
      />
    </label>
  );
}

/** Makes Enter move to the next field instead of submitting the form, for a field that offers suggestions. */
export function nextFieldOnEnter(event: KeyboardEvent): void {
  if (event.key !== 'Enter' || event.isComposing) return;
  event.preventDefault();
  const input = event.target as HTMLInputElement;
  const fields = [...(input.form as HTMLFormElement).elements] as HTMLElement[];
  fields[fields.indexOf(input) + 1]?.focus();
}

/** Keeps the browser from submitting a form, and returns the values of its fields. */
export function fieldsOf(event: SubmitEvent): Record<string, string> {
  event.preventDefault();
  return Object.fromEntries(new FormData(event.target as HTMLFormElement)) as Record<string, string>;
}
